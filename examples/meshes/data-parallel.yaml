# yaml-language-server: $schema=../../mesh.schema.json
# One worker of two engine ranks. Each has its own cache, and the router picks the rank.
version: 1

common:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

services:
  gateway:
    port: 8000
  worker:
    data-parallel-size: 2
