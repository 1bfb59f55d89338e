"""Reads folders and texts as JSON, and writes the token ids that each folder's tokenizer gives in transformers."""

import json
import sys
from typing import Any

from transformers import AutoTokenizer

job = json.load(sys.stdin)
tokenizers: list[Any] = [AutoTokenizer.from_pretrained(folder) for folder in job["folders"]]
json.dump([[each.encode(text, add_special_tokens=False) for text in job["texts"]] for each in tokenizers], sys.stdout)
