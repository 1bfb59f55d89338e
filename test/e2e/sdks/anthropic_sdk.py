"""Uses a gateway through Anthropic's Python SDK, and prints what came back as JSON.

Usage: anthropic_sdk.py URL KEY
"""

import json
import sys
from typing import Any, Literal

import anthropic
import pydantic


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]


def main(url: str, key: str) -> None:
    client = anthropic.Anthropic(base_url=url, api_key=key, max_retries=0)
    [model] = [info.id for info in client.models.list()]
    options: dict[str, Any] = {"model": model, "max_tokens": 48, "extra_body": {"temperature": 0}}
    messages: list[Any] = [{"role": "user", "content": "What is the capital of France?"}]

    with client.messages.stream(messages=messages, **options) as stream:
        pieces = list(stream.text_stream)
        usage = stream.get_final_message().usage
    counted = client.messages.count_tokens(model=model, messages=messages).input_tokens
    place = client.messages.parse(messages=messages, output_format=Place, **options).parsed_output
    assert place is not None

    tools: list[Any] = [{"name": "weather", "input_schema": Place.model_json_schema()}]
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    with client.messages.stream(
        messages=messages, tools=tools, tool_choice={"type": "tool", "name": "weather"}, **options
    ) as calling:
        asked = calling.get_final_message()
    [call] = [block for block in asked.content if block.type == "tool_use"]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is sunny, and 23 degrees."}
    messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": [result]}]
    answer = client.messages.create(messages=messages, tools=tools, tool_choice={"type": "none"}, **options)

    report = {
        "model": model,
        "pieces": pieces,
        "counts": [counted, usage.input_tokens + (usage.cache_read_input_tokens or 0)],
        "place": place.model_dump(),
        "call": [asked.stop_reason, call.input],
        "answer": answer.content[0].text,
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main(*sys.argv[1:])
