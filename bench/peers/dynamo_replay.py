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
    router_mode="kv_router" if job["prefillLoadScale"] else "round_robin",
    router_config=KvRouterConfig(prefill_load_scale=job["prefillLoadScale"]) if job["prefillLoadScale"] else None,
    trace_block_size=512,
)
print(json.dumps(result.summary))
