"""Writes a text's first token ids as int32, then their logits as f32: python reference_logits.py FOLDER LENGTH"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

folder, length = sys.argv[1], int(sys.argv[2])
text = " ".join((Path(__file__).parents[2] / "LICENSE").read_text().split())
ids = AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt").input_ids[:, :length]
with torch.no_grad():
    logits = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)(ids).logits
sys.stdout.buffer.write(ids.int().numpy().tobytes() + logits.numpy().tobytes())
