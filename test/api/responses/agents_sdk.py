"""Uses a gateway through the OpenAI Agents SDK, and prints what came back as JSON.

Usage: agents_sdk.py MODEL [--force-call], with OPENAI_BASE_URL and OPENAI_API_KEY set.
"""

import asyncio
import json
import sys
from typing import Literal

import pydantic
from agents import Agent, ModelSettings, Runner, function_tool, set_tracing_disabled


class Fact(pydantic.BaseModel):
    city: Literal["Paris", "Oslo"]
    is_capital: bool


calls: list[str] = []


@function_tool
def weather(city: Literal["Paris", "Oslo"]) -> str:
    """Gives the weather in a city."""
    calls.append(city)
    return "It is sunny, and 23 degrees."


async def main(model: str, forces_call: bool) -> None:
    set_tracing_disabled(True)
    # The model's own temperature would make the answers differ from run to run.
    agent = Agent(name="Assistant", model=model, model_settings=ModelSettings(temperature=0))

    streamed = Runner.run_streamed(agent, "What is the capital of France?")
    pieces = [
        event.data.delta
        async for event in streamed.stream_events()
        if event.type == "raw_response_event" and event.data.type == "response.output_text.delta"
    ]
    continued = await Runner.run(agent, "And Norway?", previous_response_id=streamed.last_response_id)
    fact = await Runner.run(agent.clone(output_type=Fact), "What is the capital of France?")

    settings = ModelSettings(temperature=0, tool_choice="weather" if forces_call else None)
    looped = Runner.run_streamed(agent.clone(tools=[weather], model_settings=settings), "What is the weather in Paris?")
    async for _ in looped.stream_events():
        pass

    seen = {
        "pieces": pieces,
        "tokens": [streamed.context_wrapper.usage.total_tokens, continued.context_wrapper.usage.input_tokens],
        "fact": fact.final_output_as(Fact, raise_if_incorrect_type=True).model_dump(),
        "calls": calls,
        "answer": looped.final_output,
    }
    print(json.dumps(seen))


asyncio.run(main(sys.argv[1], "--force-call" in sys.argv))
