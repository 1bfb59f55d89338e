# yaml-language-server: $schema=../../mesh.schema.json
# Each worker computes its own prompts and answers, and requests go to them in turn.
version: 1

common:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

services:
  gateway:
    port: 8000
    router: round-robin
  worker:
    replicas: 2
