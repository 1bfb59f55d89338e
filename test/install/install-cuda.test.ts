import { createHash } from "node:crypto";
import { readdirSync, readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { describe, expect, test } from "vitest";
import { cudaFolder, RUNTIME_FILE, runtimeWithProvider } from "../../src/engine/onnx/cuda/libraries.js";
import { PROVIDER_VERSION, PROVIDER_WHEEL } from "../../src/engine/onnx/cuda/wheels.js";
import { installCuda } from "../../src/install/install-cuda.js";
import { useScratchCache } from "../engine/onnx/support/tiny-model.js";
import { listen } from "../model/hub/support/loopback.js";

const BYTES = readFileSync(new URL("../fixtures/sample.whl", import.meta.url));
const WHEEL = {
  title: "the sample",
  path: "ab/sample.whl",
  size: BYTES.length,
  sha256: createHash("sha256").update(BYTES).digest("hex"),
  files: ["libsample.so.1"],
};

/** `answer` gets the bytes that were asked for, and the count of requests so far. */
async function mirror(answer = (response, bytes, _count) => response.end(bytes)) {
  useScratchCache();
  const offsets = [];
  const server = createServer((request, response) => {
    const offset = Number(/\d+/.exec(request.headers.range ?? "0")[0]);
    response.statusCode = request.url !== `/${WHEEL.path}` ? 404 : offset > 0 ? 206 : 200;
    response.setHeader("content-range", `bytes ${offset}-${BYTES.length - 1}/${BYTES.length}`);
    answer(response, BYTES.subarray(offset), offsets.push(offset));
  });
  const source = { endpoint: await listen(server), stallTimeoutMs: 500, retryDelayMs: 1 };
  const install = (wheel = WHEEL, all = false) => installCuda({ source, all, onProgress() {} }, [wheel]);
  return { install, offsets };
}

test("the provider is for the ONNX Runtime that is installed", () => {
  const { dependencies } = JSON.parse(readFileSync(new URL("../../package.json", import.meta.url), "utf8"));
  expect(PROVIDER_VERSION).toBe(dependencies["onnxruntime-node"]);
  expect(PROVIDER_WHEEL.path).toContain(`-${PROVIDER_VERSION}-`);
});

describe.runIf(process.platform === "linux" && process.arch === "x64")("installing", () => {
  test("takes only the libraries from a wheel, and once, though two commands run", async () => {
    const { install, offsets } = await mirror();
    const [placed] = await Promise.all([install(), install()]);
    expect(placed).toEqual([{ title: "the sample", place: cudaFolder() }]);
    expect(readdirSync(cudaFolder()).sort()).toEqual([RUNTIME_FILE, "libsample.so.1"]);
    expect(readFileSync(join(cudaFolder(), "libsample.so.1"), "utf8")).toBe("not a real library\n".repeat(50));
    expect(offsets).toEqual([0]);
  });

  test("goes on from where a download stalled", async () => {
    const { install, offsets } = await mirror((response, bytes, count) =>
      count === 1 ? response.write(bytes.subarray(0, 100)) : response.end(bytes),
    );
    await install();
    expect(offsets).toEqual([0, 100]);
  });

  test("keeps nothing of a wheel with another hash", async () => {
    const { install } = await mirror((response, bytes) => response.end(bytes.toReversed()));
    await expect(install()).rejects.toThrow(`its SHA-256 was not ${WHEEL.sha256}`);
    expect(readdirSync(cudaFolder())).toEqual([]);
  });

  test("names a wheel that the mirror lacks", async () => {
    const { install } = await mirror();
    await expect(install({ ...WHEEL, path: "no.whl" })).rejects.toThrow(/the sample from .*no.whl: HTTP 404.*--mirror/);
  });

  test("uses a library that the system has, unless all are asked for", async () => {
    const { install, offsets } = await mirror();
    const wheel = { ...WHEEL, files: ["libm.so.6"] };
    expect(await install(wheel)).toEqual([{ title: "the sample", place: "the system" }]);
    expect(offsets).toEqual([]);
    await install(wheel, true);
    expect(offsets).toEqual([0]);
  });

  test("is the remedy for a missing provider", () => {
    useScratchCache();
    expect(runtimeWithProvider).toThrow(/needs ONNX Runtime's CUDA provider .* Run `stator install cuda`/);
  });
});
