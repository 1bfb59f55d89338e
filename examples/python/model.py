"""The part of worker.py that knows of transformers. Replace it to serve something else."""

import random
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download

from stator.v1 import generate_pb2 as pb
from stator.v1 import model_card_pb2

PREFILL_CHUNK = 128  # A long prompt takes turns with other requests, and can be cancelled part-way.


class Model:
    def __init__(self, hub_id: str, dtype: str) -> None:
        device = torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
        dtype = dtype or ("float32" if device.type == "cpu" else "bfloat16")
        self.net = transformers.AutoModelForCausalLM.from_pretrained(hub_id, dtype=dtype).to(device)
        config, generation = self.net.config, self.net.generation_config
        commit = Path(hf_hub_download(hub_id, "config.json")).parent.name
        ends = generation.eos_token_id
        self.vocabulary_size: int = config.vocab_size
        # It lists no features, so gateways send it no penalties, logprobs or constraints.
        self.card = model_card_pb2.ModelCard(
            name=hub_id,
            input=model_card_pb2.MODEL_INPUT_TOKENS,
            context_length=config.max_position_embeddings,
            stop_token_ids=[ends] if isinstance(ends, int) else ends,
            sampling_defaults={name: getattr(generation, name) for name in ("temperature", "top_k", "top_p", "min_p")},
            tokenizer={"hub_id": hub_id},
            fingerprint=f"transformers/{hub_id}@{commit}/{dtype}",
            engine="transformers",
        )

    def new_cache(self) -> transformers.Cache:
        return transformers.DynamicCache()

    def step(self, ids: list[int], cache: transformers.Cache, sampling: pb.Sampling) -> int | None:
        """Computes the next chunk of what `cache` lacks, and gives the next token once it lacks nothing."""
        chunk = torch.tensor([ids[cache.get_seq_length() :][:PREFILL_CHUNK]], device=self.net.device)
        with torch.inference_mode():
            logits = self.net(chunk, past_key_values=cache, use_cache=True, logits_to_keep=1).logits[:, -1]
        if cache.get_seq_length() < len(ids):
            return None
        if sampling.temperature < 1e-5:
            return int(logits.argmax())
        scores = logits.float().cpu() / sampling.temperature
        scores = transformers.TopKLogitsWarper(sampling.top_k or self.vocabulary_size)(chunk, scores)
        scores = transformers.TopPLogitsWarper(sampling.top_p)(chunk, scores)
        scores = transformers.MinPLogitsWarper(sampling.min_p)(chunk, scores)
        # A draw depends only on the seed and the position, so another worker can continue the answer.
        generator = torch.Generator().manual_seed(random.Random(f"{sampling.seed}/{len(ids)}").getrandbits(32))
        return int(torch.multinomial(scores.softmax(-1), 1, generator=generator))
