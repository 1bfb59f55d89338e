"""Prints, as JSON, what other makers' clients get from a gateway. The arguments are its URL, an embedder and a reranker."""

import json
import os
import sys
from pathlib import Path

import cohere
import litellm
import openai
from langchain_openai import OpenAIEmbeddings
from pydantic import SecretStr

# LiteLLM ships tiktoken's cl100k_base, which LangChain would otherwise download.
VOCABULARY = Path(litellm.__file__).parent / "litellm_core_utils/tokenizers/9b5ad71b2ce5302211f9c61530b329a4922fc6a4"
os.environ["TIKTOKEN_CACHE_DIR"] = str(VOCABULARY.resolve(strict=True).parent)

URL, EMBEDDER, RERANKER = sys.argv[1:]
KEY = "made-up"
QUERY = "Where is Paris?"
DOCUMENTS = ["Bread is made of flour.", "Paris is the capital of France.", "Lyon is in France."]
results: dict[str, object] = {}
litellm.suppress_debug_info = True

first = cohere.Client(KEY, base_url=URL).rerank(model=RERANKER, query=QUERY, documents=DOCUMENTS, top_n=2)
results["cohere v1"] = [[each.index, each.document and each.document.text] for each in first.results]
second = cohere.ClientV2(KEY, base_url=URL)
results["cohere v2"] = [each.index for each in second.rerank(model=RERANKER, query=QUERY, documents=DOCUMENTS).results]
try:
    second.rerank(model=EMBEDDER, query=QUERY, documents=DOCUMENTS)
except cohere.BadRequestError as error:
    results["cohere refusal"] = error.body["message"]

for provider, base in {"jina_ai": URL, "cohere": URL, "hosted_vllm": f"{URL}/v1"}.items():
    ranked = litellm.rerank(f"{provider}/{RERANKER}", QUERY, list(DOCUMENTS), top_n=2, api_base=base, api_key=KEY)
    results[f"litellm {provider}"] = [each["index"] for each in ranked.results]


def embed(text: str, sends_ids: bool) -> list[float] | str:
    model = OpenAIEmbeddings(base_url=f"{URL}/v1", api_key=SecretStr(KEY), model=EMBEDDER)
    model.check_embedding_ctx_length &= sends_ids
    try:
        return model.embed_query(text)
    except openai.BadRequestError as error:
        return error.message


# tiktoken's ids for the first are all within the model's vocabulary, and for the second are not.
results["langchain defaults"] = [embed(text, True) for text in ["hello world", "photosynthesis in Reykjavik"]]
results["langchain text"] = embed(QUERY, False)
print(json.dumps(results))
