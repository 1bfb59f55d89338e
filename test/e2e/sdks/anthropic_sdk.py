"""Uses a gateway through Anthropic's Python SDK, and prints what came back as JSON.

Usage: anthropic_sdk.py URL KEY [--force-call]
"""

import json
import sys
from typing import Any, Literal

import anthropic
import pydantic


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]


def main(url: str, key: str, forces_call: bool) -> None:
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

    # Unless it is strict, SmolLM2 copies the key "properties", with which pydantic begins a schema, into its input.
    schema = Place.model_json_schema()
    tools: list[Any] = [
        {"name": "weather", "description": "Gives the weather in a city.", "input_schema": schema, "strict": True}
    ]
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    to_call = {**options, "tool_choice": {"type": "tool", "name": "weather"}} if forces_call else options
    to_answer = {**options, "tool_choice": {"type": "none"}} if forces_call else options
    with client.messages.stream(messages=messages, tools=tools, **to_call) as calling:
        asked = calling.get_final_message()
    [call] = [block for block in asked.content if block.type == "tool_use"]
    result = {"type": "tool_result", "tool_use_id": call.id, "content": "It is sunny, and 23 degrees."}
    messages += [{"role": "assistant", "content": asked.content}, {"role": "user", "content": [result]}]
    answer = client.messages.create(messages=messages, tools=tools, **to_answer)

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
    main(sys.argv[1], sys.argv[2], "--force-call" in sys.argv)
