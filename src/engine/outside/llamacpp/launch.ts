import { invalid } from "../../../common/stator-error.js";
import { parseGgufReference } from "../../../model/gguf-reference.js";
import { type Launcher, LOOPBACK } from "../launch/launcher.js";
import { findProjector } from "./projector.js";

const EMBEDDING_BATCH_TOKENS = 8192;

export const LLAMACPP_LAUNCHER: Launcher = {
  command: ["llama-server"],
  howToInstall:
    "Install llama.cpp with `brew install llama.cpp`, `winget install llama.cpp` or `conda install -c conda-forge llama.cpp`.",
  async plan({ model, name, port, task, contextLength, maxBatchSize, threads }) {
    const gguf = parseGgufReference(model);
    if (!gguf) throw invalid("--model", "must be FILE.gguf or OWNER/REPOSITORY:QUANTIZATION for llama-server", model);
    const batch = contextLength ?? EMBEDDING_BATCH_TOKENS;
    const flags = {
      // From a repository, llama-server fetches the vision encoder itself.
      ...(gguf.path ? { "--model": gguf.path } : { "--hf-repo": model }),
      ...(task === "embed"
        ? { "--no-mmproj": !gguf.path }
        : { "--mmproj": gguf.path && (await findProjector(gguf.path)) }),
      "--alias": name,
      "--host": LOOPBACK,
      "--port": port,
      "--no-webui": true,
      "--ctx-size": contextLength,
      "--parallel": maxBatchSize,
      // Or each slot would get only its part of the context.
      "--kv-unified": true,
      "--threads": threads,
      // An encoder reads a text in one batch, and the default one is too small for ordinary passages.
      ...(task === "embed" && { "--embeddings": true, "--batch-size": batch, "--ubatch-size": batch }),
    };
    return { flags };
  },
};
