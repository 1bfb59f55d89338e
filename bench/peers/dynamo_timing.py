"""Writes Stator's simulated timing as a profile for Dynamo's mocker, so that both simulate the same engine.

python dynamo_timing.py profile.npz '{"stepMs": 8, "prefillTokenMs": 0.04, ...}'
"""

import json
import sys

import numpy as np

path, timing = sys.argv[1], json.loads(sys.argv[2])
# The mocker's step takes its prefill time plus its decode time, each interpolated in these tables.
prompt_tokens = np.array([0.0, 2.0**20])
batch_tokens = np.array([0.0, 2.0**23])
mean_context = np.geomspace(1, 2.0**20, 200)
np.savez(
    path,
    prefill_isl=prompt_tokens,
    prefill_ttft_ms=timing["prefillTokenMs"] * prompt_tokens,
    decode_active_kv_tokens=batch_tokens,
    decode_context_length=mean_context,
    decode_itl=timing["stepMs"]
    + np.outer(batch_tokens, timing["contextTokenMs"] + timing["decodeSequenceMs"] / mean_context),
)
