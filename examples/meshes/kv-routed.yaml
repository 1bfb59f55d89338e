# yaml-language-server: $schema=../../mesh.schema.json
# A request goes to the worker that already holds its prefix, unless that one is much busier.
version: 1

common:
  model: HuggingFaceTB/SmolLM2-135M-Instruct
  block-size: 32

services:
  gateway:
    port: 8000
    router: kv
  worker:
    replicas: 2
    prefix-pull: auto
    resources:
      memory: 512Mi
