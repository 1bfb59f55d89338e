"""Answers a question about Stator's docs. One mesh embeds the pages, reranks the nearest passages and writes the answer."""

import argparse
import os
import sys
from pathlib import Path

import cohere
import openai
from langchain_cohere import CohereRerank
from langchain_core.documents import Document
from langchain_core.output_parsers import StrOutputParser
from langchain_core.prompts import ChatPromptTemplate
from langchain_core.vectorstores import InMemoryVectorStore
from langchain_openai import ChatOpenAI, OpenAIEmbeddings
from langchain_text_splitters import RecursiveCharacterTextSplitter
from pydantic import SecretStr

DOCS = Path(__file__).resolve().parents[2] / "docs"
PROMPT = ChatPromptTemplate([("user", "{passages}\n\nAnswer from the text above, in one sentence. {question}")])


def read_passages(pages: list[Path]) -> list[Document]:
    splitter = RecursiveCharacterTextSplitter(chunk_size=500, chunk_overlap=0)
    texts = [page.read_text(encoding="utf-8") for page in pages]
    return splitter.create_documents(texts, [{"source": page.name} for page in pages])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("question")
    parser.add_argument("pages", nargs="*", type=Path, default=sorted(DOCS.rglob("*.md")), help="all docs by default")
    parser.add_argument("--gateway", default="http://localhost:8000", help="a gateway's public port")
    args = parser.parse_args()
    key = SecretStr(os.environ.get("STATOR_API_KEY", "none"))

    embeddings = OpenAIEmbeddings(
        base_url=f"{args.gateway}/v1",
        api_key=key,
        model="embed",
        # Otherwise LangChain sends tiktoken's ids, which only OpenAI's models can read.
        check_embedding_ctx_length=False,
        # A passage of code or numbers may have more tokens than the model reads.
        model_kwargs={"extra_body": {"truncate": True}},
    )
    reranker = CohereRerank(
        client=cohere.ClientV2(key.get_secret_value(), base_url=args.gateway), model="rerank", top_n=2
    )
    chat = ChatOpenAI(base_url=f"{args.gateway}/v1", api_key=key, model="chat", temperature=0, max_completion_tokens=80)

    store = InMemoryVectorStore.from_documents(read_passages(args.pages), embeddings)
    nearest = store.similarity_search(args.question, k=12)
    best = reranker.compress_documents(nearest, args.question)

    passages = "\n\n".join(passage.page_content for passage in best)
    for piece in (PROMPT | chat | StrOutputParser()).stream({"passages": passages, "question": args.question}):
        print(piece, end="", flush=True)
    print("\n\nSources:", ", ".join(dict.fromkeys(passage.metadata["source"] for passage in best)))


if __name__ == "__main__":
    try:
        main()
    except (OSError, openai.APIError) as error:
        sys.exit(f"{type(error).__name__}: {error}")
