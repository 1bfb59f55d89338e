"""Times sentence-transformers for embeddings.ts. Each line of input is a job, and gets a line of output."""

import base64
import json
import sys
import time

import torch
from sentence_transformers import SentenceTransformer


def main(folder: str, threads: str) -> None:
    torch.set_num_threads(int(threads))
    model = SentenceTransformer(folder, device="cpu")
    for line in sys.stdin:
        job = json.loads(line)
        started = time.perf_counter()
        vectors = model.encode(job["texts"], batch_size=job["batchSize"], show_progress_bar=False)
        seconds = time.perf_counter() - started
        encoded = [base64.b64encode(vector.astype("<f4").tobytes()).decode() for vector in vectors]
        print(json.dumps({"seconds": seconds, "vectors": encoded}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
