# yaml-language-server: $schema=../../mesh.schema.json
# One model to embed, one to rerank and one to chat. examples/langchain uses all three.
version: 1

services:
  gateway:
    port: 8000
  embed:
    role: worker
    model: sentence-transformers/all-MiniLM-L6-v2
    served-model-name: embed
  rerank:
    role: worker
    model: cross-encoder/ms-marco-MiniLM-L6-v2
    served-model-name: rerank
  chat:
    role: worker
    model: ${CHAT_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}
    served-model-name: chat
