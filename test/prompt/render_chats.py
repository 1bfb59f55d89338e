"""Reads templates and OpenAI request bodies as JSON, and writes the prompt of transformers for each pair, or null."""

import json
import sys
from typing import Any

from transformers import AutoTokenizer

job = json.load(sys.stdin)
tokenizer: Any = AutoTokenizer.from_pretrained(job["tokenizer"])


def render(template: str, body_json: str, as_parts: bool) -> Any:
    body = json.loads(body_json)
    for message in body["messages"]:
        if as_parts and isinstance(message.get("content"), str):
            message["content"] = [{"type": "text", "text": message["content"]}]
        for call in message.get("tool_calls", []):
            if isinstance(call["function"]["arguments"], str):
                call["function"]["arguments"] = json.loads(call["function"]["arguments"])
    continues = body.get("continue_final_message", False)
    try:
        return tokenizer.apply_chat_template(
            body["messages"],
            tools=body.get("tools"),
            chat_template=template,
            add_generation_prompt=body.get("add_generation_prompt", not continues),
            continue_final_message=continues,
            tokenize=False,
            **body.get("chat_template_kwargs", {}),
        )
    except Exception:  # noqa: BLE001
        return None


def prompts_of(template: str) -> list[str | None]:
    sample = json.dumps({"messages": [{"role": "user", "content": "a sample"}]})
    shows_string, shows_parts = ("a sample" in (render(template, sample, parts) or "") for parts in (False, True))
    return [render(template, body, shows_parts and not shows_string) for body in job["bodies"]]


json.dump([prompts_of(template) for template in job["templates"]], sys.stdout)
