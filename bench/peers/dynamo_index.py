"""Times Dynamo's radix tree on the conversations in a file, and prints the seconds of each phase as JSON."""

import json
import sys
import time
from array import array
from pathlib import Path

from dynamo._core import RadixTree

job = json.loads(sys.argv[1])
length, shared, event_blocks = job["blocks"], job["sharedBlocks"], job["eventBlocks"]
hashes = array("Q", Path(job["file"]).read_bytes())
conversations = [hashes[start : start + length].tolist() for start in range(0, len(hashes), length)]


def encode(data: object) -> bytes:
    return json.dumps({"event_id": 0, "data": data}).encode()


stores, removals = [], []
for index, blocks in enumerate(conversations):
    worker = index % job["workers"]
    for start in range(0 if index < job["workers"] else shared, length, event_blocks):
        stored = [{"block_hash": each, "tokens_hash": each} for each in blocks[start : start + event_blocks]]
        stores.append(
            (worker, encode({"stored": {"parent_hash": blocks[start - 1] if start else None, "blocks": stored}}))
        )
    for end in range(length, shared, -event_blocks):
        removals.append((worker, encode({"removed": {"block_hashes": blocks[end - event_blocks : end][::-1]}})))

tree = RadixTree()
started = time.perf_counter()
for worker, event in stores:
    tree.apply_event(worker, event)
# Events are applied on the tree's own thread, and a look-up waits for them.
tree.find_matches([0])
stored_at = time.perf_counter()
matched = sum(sum(tree.find_matches(blocks).scores.values()) for blocks in conversations)
found_at = time.perf_counter()
for worker, event in removals:
    tree.apply_event(worker, event)
tree.find_matches([0])
event_seconds = time.perf_counter() - found_at + stored_at - started
figures = {"events": len(stores) + len(removals), "eventSeconds": event_seconds, "lookUpSeconds": found_at - stored_at}
print(json.dumps({**figures, "matched": matched}))
