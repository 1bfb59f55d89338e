// ONNX Runtime's C API, for what its Node binding cannot do: run in place on memory that the caller owns.
import { createRequire } from "node:module";
import { dirname, join } from "node:path";
import { cannotLoad, koffi } from "../../../common/native.js";
import type { DataType } from "../convert/graph-builder.js";
import { disableTelemetry } from "../runtime.js";

const API_VERSION = 23;
const LIBRARY_FILES: Partial<Record<NodeJS.Platform, string>> = {
  darwin: "libonnxruntime.1.dylib",
  win32: "onnxruntime.dll",
};
const PATH = process.platform === "win32" ? "str16" : "str";

/** A pointer to one of the runtime's objects. */
export type Handle = bigint;
type Out = [Handle];

/** The functions that can fail. Each throws the runtime's message. */
interface Fallible {
  CreateEnv(severity: number, logId: string, env: Out): void;
  CreateSession(env: Handle, path: string, options: Handle, session: Out): void;
  CreateSessionFromArray(env: Handle, model: Uint8Array, length: number, options: Handle, session: Out): void;
  CreateSessionOptions(options: Out): void;
  SetOptimizedModelFilePath(options: Handle, path: string): void;
  EnableProfiling(options: Handle, pathPrefix: string): void;
  DisableMemPattern(options: Handle): void;
  SetSessionLogSeverityLevel(options: Handle, severity: number): void;
  SetIntraOpNumThreads(options: Handle, threads: number): void;
  CreateCustomOpDomain(name: string, domain: Out): void;
  CustomOpDomain_Add(domain: Handle, op: BigUint64Array): void;
  AddCustomOpDomain(options: Handle, domain: Handle): void;
  CreateRunOptions(options: Out): void;
  CreateTensorWithDataAsOrtValue(
    memory: Handle,
    data: bigint,
    bytes: number,
    dims: readonly number[],
    rank: number,
    type: DataType,
    value: Out,
  ): void;
  GetTensorMutableData(value: Handle, data: Out): void;
  CreateMemoryInfo(name: string, allocator: number, device: number, memoryType: number, memory: Out): void;
  KernelContext_GetInput(context: Handle, index: number, value: Out): void;
  KernelContext_GetOutput(context: Handle, index: number, dims: readonly number[], rank: number, value: Out): void;
  AddSessionConfigEntry(options: Handle, key: string, value: string): void;
  RunWithBinding(session: Handle, options: Handle, binding: Handle): void;
  CreateIoBinding(session: Handle, binding: Out): void;
  BindInput(binding: Handle, name: string, value: Handle): void;
  BindOutput(binding: Handle, name: string, value: Handle): void;
  AddRunConfigEntry(options: Handle, key: string, value: string): void;
  SessionOptionsAppendExecutionProvider_CUDA_V2(options: Handle, cuda: Handle): void;
  CreateCUDAProviderOptions(cuda: Out): void;
  UpdateCUDAProviderOptions(cuda: Handle, keys: string[], values: string[], count: number): void;
  CreateOpAttr(name: string, data: ArrayBufferView, length: number, type: number, attribute: Out): void;
  CreateOp(
    info: Handle,
    name: string,
    domain: string,
    version: number,
    typeNames: string[],
    types: Int32Array,
    typeCount: number,
    attributes: BigUint64Array,
    attributeCount: number,
    inputs: number,
    outputs: number,
    op: Out,
  ): void;
  InvokeOp(context: Handle, op: Handle, inputs: BigUint64Array, n: number, outputs: BigUint64Array, m: number): void;
  SessionOptionsAppendExecutionProvider(
    options: Handle,
    name: string,
    keys: string[],
    values: string[],
    n: number,
  ): void;
  UpdateCUDAProviderOptionsWithValue(cuda: Handle, key: string, value: bigint): void;
  GetTensorSizeInBytes(value: Handle, bytes: Out): void;
}

/** Each one's index in `struct OrtApi`, which only ever grows, and its parameters. */
const FALLIBLE: Record<keyof Fallible, [index: number, parameters: string]> = {
  CreateEnv: [3, "int, str, _Out_ void **"],
  CreateSession: [7, `void *, ${PATH}, void *, _Out_ void **`],
  CreateSessionFromArray: [8, "void *, void *, size_t, void *, _Out_ void **"],
  CreateSessionOptions: [10, "_Out_ void **"],
  SetOptimizedModelFilePath: [11, `void *, ${PATH}`],
  EnableProfiling: [14, `void *, ${PATH}`],
  DisableMemPattern: [17, "void *"],
  SetSessionLogSeverityLevel: [22, "void *, int"],
  SetIntraOpNumThreads: [24, "void *, int"],
  CreateCustomOpDomain: [26, "str, _Out_ void **"],
  CustomOpDomain_Add: [27, "void *, void *"],
  AddCustomOpDomain: [28, "void *, void *"],
  CreateRunOptions: [39, "_Out_ void **"],
  CreateTensorWithDataAsOrtValue: [49, "void *, uintptr_t, size_t, int64_t *, size_t, int, _Out_ void **"],
  GetTensorMutableData: [51, "void *, _Out_ void **"],
  CreateMemoryInfo: [68, "str, int, int, int, _Out_ void **"],
  KernelContext_GetInput: [90, "void *, size_t, _Out_ void **"],
  KernelContext_GetOutput: [91, "void *, size_t, int64_t *, size_t, _Out_ void **"],
  AddSessionConfigEntry: [130, "void *, str, str"],
  RunWithBinding: [133, "void *, void *, void *"],
  CreateIoBinding: [134, "void *, _Out_ void **"],
  BindInput: [136, "void *, str, void *"],
  BindOutput: [137, "void *, str, void *"],
  AddRunConfigEntry: [165, "void *, str, str"],
  SessionOptionsAppendExecutionProvider_CUDA_V2: [204, "void *, void *"],
  CreateCUDAProviderOptions: [205, "_Out_ void **"],
  UpdateCUDAProviderOptions: [206, "void *, const char **, const char **, size_t"],
  CreateOpAttr: [211, "str, void *, int, int, _Out_ void **"],
  CreateOp: [213, "void *, str, str, int, const char **, void *, int, void *, int, int, int, _Out_ void **"],
  InvokeOp: [214, "void *, void *, void *, int, void *, int"],
  SessionOptionsAppendExecutionProvider: [216, "void *, str, const char **, const char **, size_t"],
  UpdateCUDAProviderOptionsWithValue: [263, "void *, str, void *"],
  GetTensorSizeInBytes: [318, "void *, _Out_ size_t *"],
};
const CREATE_STATUS = 0;
const GET_ERROR_MESSAGE = 2;
const FAILED = 1;
/** The indices of `ReleaseEnv` and its like. */
const RELEASE = {
  Env: 92,
  Status: 93,
  MemoryInfo: 94,
  Session: 95,
  Value: 96,
  RunOptions: 97,
  SessionOptions: 100,
  CustomOpDomain: 101,
  IoBinding: 135,
  CUDAProviderOptions: 208,
  OpAttr: 212,
  Op: 215,
};

export type Kind = keyof typeof RELEASE;
export interface OrtApi extends Fallible {
  release: Record<Kind, (handle: Handle) => void>;
  /** A status, for a callback to fail with. */
  failure(message: string): Handle;
}

/** The library that onnxruntime-node ships for this platform. */
export function shippedLibrary(): string {
  const folder = dirname(createRequire(import.meta.url).resolve("onnxruntime-node/package.json"));
  const { platform, arch } = process;
  return join(folder, "bin/napi-v6", platform, arch, LIBRARY_FILES[platform] ?? "libonnxruntime.so.1");
}

export function runtimeVersion(): string {
  return createRequire(import.meta.url)("onnxruntime-node/package.json").version;
}

/** Holding a library keeps it mapped. */
const loaded = new Map<string, { library: unknown; api: OrtApi }>();

export function loadOrtApi(path: string = shippedLibrary()): OrtApi {
  if (loaded.has(path)) return loaded.get(path)!.api;
  disableTelemetry();
  const { load, decode, proto } = koffi();
  let library: ReturnType<typeof load>;
  try {
    library = load(path);
  } catch (cause) {
    throw cannotLoad("onnxruntime-node", cause);
  }
  // biome-ignore lint/suspicious/noExplicitAny: the types are those of `OrtApi`
  const entry = (table: bigint, index: number, result: string, parameters: string): ((...args: any[]) => any) =>
    decode(decode(table, 8 * index, "void *"), proto(`${result} (${parameters})`));
  const table = entry(library.func("void *OrtGetApiBase()")(), 0, "void *", "uint32_t")(API_VERSION);
  const messageOf = entry(table, GET_ERROR_MESSAGE, "str", "void *");
  const release = Object.fromEntries(
    Object.entries(RELEASE).map(([kind, index]) => [kind, entry(table, index, "void", "void *")]),
  );
  const functions = Object.entries(FALLIBLE).map(([name, [index, parameters]]) => {
    const call = entry(table, index, "void *", parameters);
    const checked = (...args: unknown[]): void => {
      const status = call(...args);
      if (!status) return;
      const message = messageOf(status);
      release.Status!(status);
      throw new Error(message);
    };
    return [name, checked];
  });
  const failure = entry(table, CREATE_STATUS, "void *", "int, str").bind(null, FAILED);
  const api = { ...Object.fromEntries(functions), release, failure } as OrtApi;
  loaded.set(path, { library, api });
  return api;
}

/** Gives what `create` puts in its last parameter. */
export function created(create: (out: Out) => void): Handle {
  const out: Out = [0n];
  create(out);
  return out[0];
}
