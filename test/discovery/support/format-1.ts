import { readFileSync } from "node:fs";
import { ModelInput, ModelKind } from "../../../src/gen/stator/v1/model_card_pb.js";
import { Role } from "../../../src/gen/stator/v1/register_pb.js";

/** A service as release 0.1 registered it. Never write it anew: meshes are upgraded one process at a time. */
export const STORED_RECORD = JSON.parse(readFileSync(new URL("./format-1.json", import.meta.url), "utf8"));

/** What it says. */
export const STORED_INSTANCE = {
  id: "backend-0a1b2c3d",
  endpoint: "dyn://stored.backend.generate",
  address: "127.0.0.1:7001",
  role: Role.WORKER,
  pid: 4242,
  card: {
    name: "HuggingFaceTB/SmolLM2-135M-Instruct",
    input: ModelInput.TOKENS,
    kinds: [ModelKind.CHAT, ModelKind.COMPLETIONS],
    contextLength: 8192,
    blockSize: 16,
    // Enough of them that the record takes two keys.
    stopTokenIds: Array.from({ length: 100 }, (_, index) => 49_000 + index),
    samplingDefaults: { temperature: 0.6, topK: 20, topP: 0.95 },
    tokenizer: { source: { case: "workerDigest" as const, value: "00112233445566778899aabbccddeeff" } },
    fingerprint: "ffeeddccbbaa99887766554433221100",
    engine: "onnx",
  },
};
