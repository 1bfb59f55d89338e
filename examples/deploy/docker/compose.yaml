# A gateway, and workers that join it. See docs/reference/operations/deploy.md.
name: stator

x-stator: &stator
  image: stator
  pull_policy: never
  restart: unless-stopped
  # Above the drain timeout of 30 s.
  stop_grace_period: 40s
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

services:
  gateway:
    <<: *stator
    command: [gateway]
    environment:
      STATOR_API_KEY: ${STATOR_API_KEY:?give the key that clients must send}
      STATOR_JOIN_TOKEN: &join-token ${STATOR_JOIN_TOKEN:?give a secret of at least 16 characters}
    ports: ["127.0.0.1:8000:8000"]

  worker:
    <<: *stator
    command: [worker, --join=gateway:7000]
    environment:
      STATOR_JOIN_TOKEN: *join-token
      STATOR_MODEL: ${MODEL:-Qwen/Qwen3-0.6B}
      # Each takes its share of the cores and the memory.
      STATOR_WORKERS_ON_HOST: ${WORKERS:-2}
      HF_TOKEN:
    volumes: [cache:/cache]
    deploy:
      replicas: ${WORKERS:-2}

volumes:
  cache:
