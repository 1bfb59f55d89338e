"""Replays a Mooncake trace through Dynamo's router and mocker on a simulated clock, and prints its summary as JSON."""

import json
import sys

from dynamo._core import KvRouterConfig, run_mocker_trace_replay

job = json.loads(sys.argv[1])
timing = {"type": "external", "provider": "dynamo_profile", "config": {"path": job["profile"]}}
result = run_mocker_trace_replay(
    [job["trace"]],
    extra_engine_args={"engine": {**job["engine"], "timing_model": timing}},
    num_workers=job["workers"],
    router_mode="round_robin" if job["router"] is None else "kv_router",
    router_config=None if job["router"] is None else KvRouterConfig(**job["router"]),
    trace_block_size=512,
)
print(json.dumps(result.summary))
