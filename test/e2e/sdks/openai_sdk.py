"""Uses a gateway through OpenAI's Python SDK, and prints what came back as JSON. Usage: openai_sdk.py URL MODEL"""

import json
import sys
from typing import Any, Literal

import openai
import pydantic


class Place(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]


class Fact(pydantic.BaseModel):
    place: Place
    is_capital: bool


def main(url: str, model: str) -> None:
    chat = openai.OpenAI(base_url=url, api_key="none", max_retries=0).chat.completions
    options: dict[str, Any] = {"model": model, "temperature": 0, "max_completion_tokens": 48}
    messages: list[Any] = [{"role": "user", "content": "What is the capital of France?"}]

    with chat.stream(messages=messages, **options) as stream:
        pieces = [event.delta for event in stream if event.type == "content.delta" and event.delta]
    fact = chat.parse(messages=messages, response_format=Fact, **options).choices[0].message.parsed
    assert fact is not None

    tools = [openai.pydantic_function_tool(Place, name="weather")]
    messages = [{"role": "user", "content": "What is the weather in Paris?"}]
    with chat.stream(
        messages=messages, tools=tools, tool_choice="required", parallel_tool_calls=False, **options
    ) as calling:
        asked = calling.get_final_completion().choices[0].message
    [call] = asked.tool_calls or []
    place = call.function.parsed_arguments
    assert isinstance(place, Place)
    messages += [asked, {"role": "tool", "tool_call_id": call.id, "content": "It is sunny, and 23 degrees."}]
    answer = chat.create(messages=messages, tools=tools, tool_choice="none", **options).choices[0].message.content

    print(json.dumps({"pieces": pieces, "fact": fact.model_dump(), "calls": [place.model_dump()], "answer": answer}))


if __name__ == "__main__":
    main(*sys.argv[1:])
