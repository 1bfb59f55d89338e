services:
  worker:
    # As in the workers' STATOR_MODEL.
    model: Qwen/Qwen3-0.6B
    min-replicas: 1
    max-replicas: 8
    target-first-token: 5
    target-inter-token: 0.2
