# yaml-language-server: $schema=../../mesh.schema.json
# A prefill worker computes the long prompts, so that they do not stall the decode worker's answers.
version: 1

common:
  model: HuggingFaceTB/SmolLM2-135M-Instruct

services:
  gateway:
    port: 8000
  decode:
    conditional-disagg: true
    max-local-prefill-length: 128
    max-prefill-queue-size: 3
    resources:
      cpu: 1
  # It names no cpu, so it gets the cores that are left.
  prefill:
    replicas: 1
