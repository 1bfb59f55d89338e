"""Times eager bf16 transformers for gpu.ts: python gpu_peer.py FOLDER WORKLOADS_JSON ROUNDS"""

import json
import sys
import time
from typing import Any

import torch
import transformers


def now() -> float:
    torch.cuda.synchronize()
    return time.perf_counter()


@torch.inference_mode()
def measure(model: Any, batch: int, context: int, steps: int) -> dict[str, float]:
    """One batched prefill and a bare greedy loop, which never waits for a token to reach the host."""
    prompts = torch.randint(model.config.vocab_size, (batch, context), device="cuda")
    started = now()
    output = model(input_ids=prompts, use_cache=True, logits_to_keep=1)
    tokens = output.logits.argmax(-1)
    prefilled = now()
    decoded = 0
    for _ in range(steps):
        output = model(input_ids=tokens, past_key_values=output.past_key_values, use_cache=True)
        tokens = output.logits.argmax(-1)
        decoded += tokens.numel()
    ended = now()
    return {
        "prefillTokens": prompts.numel(),
        "prefillSeconds": prefilled - started,
        "decodeTokens": decoded,
        "decodeSeconds": ended - prefilled,
    }


def main(folder: str, workloads: str, rounds: str) -> None:
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)
    model.cuda().eval()
    # Either of SDPA's back ends may be the faster, so gpu.ts gets both and takes the better.
    backends = []
    for cudnn in (False, True):
        torch.backends.cuda.enable_cudnn_sdp(cudnn)
        backends.append(
            [[measure(model, **workload) for _ in range(1 + int(rounds))][1:] for workload in json.loads(workloads)]
        )
    about = f"{torch.cuda.get_device_name()}, torch {torch.__version__}, transformers {transformers.__version__}"
    print(json.dumps({"about": about, "backends": backends}))


if __name__ == "__main__":
    main(*sys.argv[1:])
