"""Writes a checkpoint of a Qwen3's shape with seeded random weights: python gpu_checkpoint.py FOLDER [0.6B|8B]"""

import json
import shutil
import sys
from pathlib import Path

import torch
from transformers import AutoConfig, AutoModelForCausalLM

TOKENIZER = Path(__file__).parent.parent / "test/fixtures/text/byte-level"
VOCAB_SIZE = 151_936
COMMON = {
    "vocab_size": VOCAB_SIZE,
    "num_key_value_heads": 8,
    "head_dim": 128,
    "max_position_embeddings": 40_960,
    "rope_parameters": {"rope_type": "default", "rope_theta": 1_000_000},
}
SHAPES = {
    "0.6B": {
        "hidden_size": 1024,
        "intermediate_size": 3072,
        "num_hidden_layers": 28,
        "num_attention_heads": 16,
        "tie_word_embeddings": True,
    },
    "8B": {
        "hidden_size": 4096,
        "intermediate_size": 12_288,
        "num_hidden_layers": 36,
        "num_attention_heads": 32,
        "tie_word_embeddings": False,
    },
}


def fill_vocabulary(folder: Path) -> None:
    """Gives every row of the model's head a word, so that a server samples from all and has text to send for each."""
    path = folder / "tokenizer.json"
    tokenizer = json.loads(path.read_text())
    added = json.loads((folder / "tokenizer_config.json").read_text())["added_tokens_decoder"]
    vocabulary = tokenizer["model"]["vocab"]
    vocabulary.update({token["content"]: token["id"] for token in tokenizer["added_tokens"]})
    vocabulary.update({token["content"]: int(index) for index, token in added.items()})
    vocabulary.update({f"Ġw{index}": index for index in range(max(vocabulary.values()) + 1, VOCAB_SIZE)})
    path.write_text(json.dumps(tokenizer))


def main(folder: str, size: str = "0.6B") -> None:
    torch.manual_seed(0)
    with torch.device("cuda" if torch.cuda.is_available() else "cpu"):
        config = AutoConfig.for_model("qwen3", **COMMON, **SHAPES[size])
        model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    model.save_pretrained(folder)
    shutil.copytree(TOKENIZER, folder, dirs_exist_ok=True)
    fill_vocabulary(Path(folder))


if __name__ == "__main__":
    main(*sys.argv[1:])
