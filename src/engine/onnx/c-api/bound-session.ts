import { basename } from "node:path";
import { LOG_ERRORS_ONLY } from "../open-session.js";
import { CUSTOM_DOMAIN, type CustomOp, RegisteredOp } from "./custom-op.js";
import { created, type Handle, type Kind, loadOrtApi, type OrtApi } from "./ort-api.js";
import { isSameView, TensorValues, type TensorView } from "./tensor-values.js";

type Entries = Record<string, string>;

export interface SessionSetup {
  /** ONNX Runtime's library, if not the shipped one. */
  library?: string;
  threads: number;
  /** By the keys of `onnxruntime_session_options_config_keys.h`. */
  config?: Entries;
  /** The CPU runs whatever this does not. */
  provider?: Provider | undefined;
  /** They run on CUDA if that is the provider, and otherwise on the CPU. */
  customOps?: readonly CustomOp[];
  /** Where to save the optimized graph. Its weights, also in their prepacked form, go in a file beside it. */
  saveAs?: string | undefined;
  /** The start of the path of a trace of every node, which is written on closing. */
  profileTo?: string;
}

export type Provider = { name: "WebGPU"; options: Entries } | { name: "CUDA"; options: Entries; stream: bigint };

/** A graph whose inputs and outputs are bound to the caller's memory. An output may share memory with an input. */
export class BoundSession {
  readonly #api: OrtApi;
  /** In the order of their making. */
  readonly #owned: [Kind, Handle][] = [];
  readonly #customOps: RegisteredOp[] = [];
  readonly #session: Handle;
  readonly #binding: Handle;
  readonly #values: Record<"host" | "cuda", TensorValues>;
  readonly #runOptions = new Map<string, Handle>();
  /** The runtime has only their addresses, so this keeps their buffers alive. */
  readonly #bound = new Map<string, TensorView>();

  /** `model` is a graph, or the path of one. */
  constructor(model: string | Uint8Array, setup: SessionSetup) {
    this.#api = loadOrtApi(setup.library);
    const api = this.#api;
    this.#values = { host: new TensorValues(api, "Cpu"), cuda: new TensorValues(api, "Cuda") };
    try {
      const env = this.#own("Env", (out) => api.CreateEnv(LOG_ERRORS_ONLY, "stator", out));
      const options = this.#sessionOptions(setup);
      if (setup.customOps)
        this.#addCustomOps(options, setup.customOps, setup.provider?.name === "CUDA" ? "CUDA" : "CPU");
      this.#session = this.#own("Session", (out) =>
        typeof model === "string"
          ? api.CreateSession(env, model, options, out)
          : api.CreateSessionFromArray(env, model, model.length, options, out),
      );
      this.#binding = this.#own("IoBinding", (out) => api.CreateIoBinding(this.#session, out));
    } catch (error) {
      this.close();
      throw error;
    }
  }

  /** It stays bound for later runs. An address is one on the CUDA device. */
  bindInput(name: string, tensor: TensorView): void {
    this.#bind(this.#api.BindInput, name, tensor);
  }

  bindOutput(name: string, tensor: TensorView): void {
    this.#bind(this.#api.BindOutput, name, tensor);
  }

  /** Blocks the thread. `config` is by the keys of `onnxruntime_run_options_config_keys.h`, and takes few values. */
  run(config: Entries = {}): void {
    const key = JSON.stringify(config);
    let options = this.#runOptions.get(key);
    if (options === undefined) {
      options = this.#own("RunOptions", this.#api.CreateRunOptions);
      for (const [name, value] of Object.entries(config)) this.#api.AddRunConfigEntry(options, name, value);
      this.#runOptions.set(key, options);
    }
    this.#api.RunWithBinding(this.#session, options, this.#binding);
  }

  close(): void {
    for (const [kind, handle] of this.#owned.splice(0).reverse()) this.#api.release[kind](handle);
    for (const op of this.#customOps) op.close();
    for (const values of Object.values(this.#values)) values.close();
    this.#bound.clear();
  }

  #sessionOptions({ threads, config = {}, provider, saveAs, profileTo }: SessionSetup): Handle {
    const api = this.#api;
    const options = this.#own("SessionOptions", api.CreateSessionOptions);
    api.SetIntraOpNumThreads(options, threads);
    api.SetSessionLogSeverityLevel(options, LOG_ERRORS_ONLY);
    // The runtime would keep a memory plan for every shape it sees, and a decoder's change with each step.
    api.DisableMemPattern(options);
    if (profileTo) api.EnableProfiling(options, profileTo);
    if (saveAs) api.SetOptimizedModelFilePath(options, saveAs);
    for (const [key, value] of Object.entries({ ...config, ...(saveAs && savingConfig(saveAs)) })) {
      api.AddSessionConfigEntry(options, key, value);
    }
    if (!provider) return options;
    const [keys, values] = [Object.keys(provider.options), Object.values(provider.options)];
    if (provider.name === "CUDA") {
      const cuda = this.#own("CUDAProviderOptions", api.CreateCUDAProviderOptions);
      api.UpdateCUDAProviderOptions(cuda, keys, values, keys.length);
      api.UpdateCUDAProviderOptionsWithValue(cuda, "user_compute_stream", provider.stream);
      api.SessionOptionsAppendExecutionProvider_CUDA_V2(options, cuda);
    } else {
      api.SessionOptionsAppendExecutionProvider(options, provider.name, keys, values, keys.length);
    }
    return options;
  }

  #addCustomOps(options: Handle, ops: readonly CustomOp[], provider: string): void {
    const api = this.#api;
    const domain = this.#own("CustomOpDomain", (out) => api.CreateCustomOpDomain(CUSTOM_DOMAIN, out));
    for (const op of ops) {
      this.#customOps.push(new RegisteredOp(api, op, `${provider}ExecutionProvider`));
      api.CustomOpDomain_Add(domain, this.#customOps.at(-1)!.struct);
    }
    api.AddCustomOpDomain(options, domain);
  }

  #bind(bind: OrtApi["BindInput"], name: string, tensor: TensorView): void {
    if (this.#owned.length === 0) throw new Error("the session is closed");
    const before = this.#bound.get(name);
    if (before && isSameView(before, tensor)) return;
    const value = this.#values["address" in tensor.data ? "cuda" : "host"].create(tensor);
    try {
      bind(this.#binding, name, value);
      this.#bound.set(name, tensor);
    } finally {
      this.#api.release.Value(value);
    }
  }

  #own(kind: Kind, create: (out: [Handle]) => void): Handle {
    const handle = created(create);
    this.#owned.push([kind, handle]);
    return handle;
  }
}

function savingConfig(graphPath: string): Entries {
  return {
    "session.optimized_model_external_initializers_file_name": `${basename(graphPath)}.data`,
    "session.save_external_prepacked_constant_initializers": "1",
  };
}
