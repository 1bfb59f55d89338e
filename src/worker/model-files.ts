import { ModelFileService } from "../gen/stator/v1/model_file_pb.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import type { TextFiles } from "../tokenizer/text-files.js";

const PIECE_BYTES = 1024 * 1024;

/** Serves ModelFileService. `files` may throw while the model is still loading. */
export function modelFileBinding(files: () => TextFiles): ServiceBinding {
  return bind(ModelFileService, {
    async *getTokenizerFiles() {
      for (const [name, bytes] of files()) {
        for (let at = 0; at < bytes.length; at += PIECE_BYTES)
          yield { name, data: bytes.subarray(at, at + PIECE_BYTES) };
      }
    },
  });
}
