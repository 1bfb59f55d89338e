"""Prints, as JSON, what LiteLLM raises for a prompt that is too long. The argument is a gateway's URL."""

import json
import sys

import litellm
import openai

litellm.suppress_debug_info = True
URL = sys.argv[1]
# The provider decides which route LiteLLM calls.
BASES = {
    "openai": f"{URL}/v1",
    "hosted_vllm": f"{URL}/v1",
    "text-completion-openai": f"{URL}/v1",
    "anthropic": URL,
}


def raised(provider: str, words: int, stream: bool) -> str:
    try:
        answer = litellm.completion(
            model=f"{provider}/sim",
            api_base=BASES[provider],
            api_key="made-up",
            messages=[{"role": "user", "content": "word " * words}],
            max_tokens=2,
            stream=stream,
        )
        if stream:
            list(answer)
    except openai.OpenAIError as error:
        return type(error).__name__
    return "nothing"


cases = [
    (provider, words, stream)
    for provider in BASES
    for words in (3, 300, 3000)
    for stream in (False, True)
    # LiteLLM sends a streamed text completion from a generator, whose errors it does not classify.
    if not (stream and provider == "text-completion-openai")
]
print(json.dumps([[*case, raised(*case)] for case in cases]))
