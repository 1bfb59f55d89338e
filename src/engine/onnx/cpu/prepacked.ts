// ONNX Runtime rearranges each matrix for the processor's kernels, into memory of the process's own. Saved in that form,
// the matrices are mapped from their file, and all of a host's workers share them.
import { open, readFile, writeFile } from "node:fs/promises";
import { cpus } from "node:os";
import { basename, dirname, join } from "node:path";
import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { ModelProtoSchema } from "onnx-buf";
import { requireDisk } from "../../../common/capacity.js";
import { messageOf } from "../../../common/stator-error.js";
import { runtimeVersion } from "../c-api/ort-api.js";
import { cachedConversion } from "../convert/conversion-cache.js";
import { buildPackedGraph, type ConvertedModel, layoutOf } from "../convert/convert.js";
import { diskUse, hash } from "../convert/convert-graph.js";
import { writingTo } from "../convert/weight-writer.js";
import { DecoderSession } from "./decoder-session.js";

const GRAPH_FILE = "graph.onnx";
/** The runtime saves each matrix in both forms. */
const SIZE_RATIO = 2.4;
const ALIGNMENT = 64;

/** Gives the saved graph's path, or warns and gives none: the cache may be read-only, or its disk full. */
export async function prepack(model: ConvertedModel, warn: (message: string) => void): Promise<string | undefined> {
  const { graphPath, fingerprint } = model;
  // A cache on a network may serve hosts of several kinds, and workers with and without adapters.
  const kind = [process.arch, cpus()[0]?.model, ...(model.takesAdapters ? ["adapters"] : [])];
  const name = `${basename(dirname(graphPath))}-for-${hash(kind).slice(0, 8)}`;
  const source = hash([fingerprint, runtimeVersion(), Buffer.from(buildPackedGraph(model)).toString("base64")]);
  const build = async (directory: string): Promise<string> => {
    await requireDisk([diskUse("for the prepacked weights", SIZE_RATIO * layoutOf(model).byteLength)]);
    new DecoderSession(model, { threads: 1, spin: false, saveAs: join(directory, GRAPH_FILE) }).close();
    await alignMatrices(join(directory, GRAPH_FILE));
    return fingerprint;
  };
  try {
    return join(
      (await cachedConversion(name, source, { build, matches: async () => false, warn })).directory,
      GRAPH_FILE,
    );
  } catch (error) {
    warn(`this worker keeps a copy of the weights of its own: ${messageOf(error)}`);
    return undefined;
  }
}

/**
 * Kernels find the parts of a prepacked matrix by rounding its address up, so it reads wrongly unless it is aligned as
 * it was in memory. The runtime does not see to that. One that is not aligned is moved to the end of the file.
 */
async function alignMatrices(graphPath: string): Promise<void> {
  const model = fromBinary(ModelProtoSchema, await readFile(graphPath));
  const entries = model.graph!.initializer.flatMap(({ externalData }) => externalData);
  const file = await open(`${graphPath}.data`, "r+");
  try {
    for (const entry of entries.filter(({ key }) => key.startsWith("prepacked_"))) {
      // The value is `KEY|OFFSET;LENGTH;CHECKSUM`, with any more buffers after it.
      const [key, ...buffers] = entry.value.split("|");
      for (const [index, buffer] of buffers.entries()) {
        const [offset, length, checksum] = buffer.split(";").map(Number) as [number, number, number];
        if (offset % ALIGNMENT === 0) continue;
        const end = Math.ceil((await file.stat()).size / ALIGNMENT) * ALIGNMENT;
        await writingTo(file)((await file.read(Buffer.alloc(length), 0, length, offset)).buffer, end);
        buffers[index] = [end, length, checksum].join(";");
      }
      entry.value = [key, ...buffers].join("|");
    }
  } finally {
    await file.close();
  }
  await writeFile(graphPath, toBinary(ModelProtoSchema, model));
}
