import { afterEach, expect, test, vi } from "vitest";
import { loadRuntime } from "../../../src/engine/onnx/runtime.js";

afterEach(() => {
  vi.doUnmock("onnxruntime-node");
  vi.unstubAllEnvs();
});

test("telemetry is off before the library loads", async () => {
  vi.stubEnv("ORT_DISABLE_TELEMETRY", "0");
  vi.doMock("onnxruntime-node", () => ({ settingAtLoad: process.env.ORT_DISABLE_TELEMETRY }));
  expect(await loadRuntime()).toHaveProperty("settingAtLoad", "1");
});

test("converting needs no runtime, and running says why it cannot have one", async () => {
  vi.doMock("onnxruntime-node", () => Promise.reject(new Error("no binary")));
  expect(await import("../../../src/engine/onnx/convert/convert.js")).toHaveProperty("convertCheckpoint");
  await expect(loadRuntime()).rejects.toThrow(`cannot load onnxruntime-node on ${process.platform} ${process.arch}`);
});
