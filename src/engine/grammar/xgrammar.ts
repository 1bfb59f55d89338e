// The package's entry point is a UMD script marked as an ES module, so Node cannot import it. It also hides one
// instance for the whole thread behind promises, and prints. So its Emscripten factory is taken from the file, and the
// C++ bindings are called directly. That ties this file to the exact version in package.json.
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { compileFunction } from "node:vm";

/** A C++ object. `$$.ptr` is its address in the instance's memory. */
export interface Handle {
  $$: { ptr: number };
  delete(): void;
}

export interface CompilerHandle extends Handle {
  CompileGrammar(grammar: Handle): Handle;
}

export interface MatcherHandle extends Handle {
  AcceptToken(token: number, verbose: false): boolean;
  GetNextTokenBitmask(vocabularySize: number): Handle;
}

export interface Bindings {
  vecStringFromJSArray(strings: Uint8Array[]): Handle;
  vecIntFromJSArray(numbers: number[]): Handle;
  vecIntToView(vector: Handle): Int32Array;
  Grammar: { FromEBNF(ebnf: string, root: string): Handle };
  TokenizerInfo: new (tokens: Handle, type: "RAW", size: number, stops: Handle | undefined, addsSpace: false) => Handle;
  GrammarCompiler: new (tokenizer: Handle, threads: 1, caches: false) => CompilerHandle;
  GrammarMatcher: new (grammar: Handle, stops: undefined, endsWithoutStop: false, rollback: -1) => MatcherHandle;
}

/** One copy of XGrammar, with a memory of its own. It must not be used again after a call has thrown. */
export interface Instance {
  bindings: Bindings;
  memory: WasmMemory;
  /** Whether it has asked for more memory than it may have. */
  exhausted: boolean;
}

interface WasmMemory {
  readonly buffer: ArrayBuffer;
  grow(pages: number): number;
}

const WASM_PAGE_BYTES = 65536;

// Node's type definitions leave WebAssembly to the DOM's.
declare const WebAssembly: {
  compile(bytes: Uint8Array): Promise<object>;
  Instance: new (module: object, imports: object) => { exports: Record<string, unknown> };
  Memory: new () => WasmMemory;
};

/** Starts with a memory of at least `bytes`, which may grow by `spareBytes`. */
export type Instantiate = (bytes: number, spareBytes: number) => Instance;

let loading: Promise<Instantiate> | undefined;

export function loadXGrammar(): Promise<Instantiate> {
  loading ??= load();
  return loading;
}

async function load(): Promise<Instantiate> {
  const script = readFileSync(createRequire(import.meta.url).resolve("@mlc-ai/web-xgrammar"), "latin1");
  const start = script.indexOf("base64,AGFzbQ") + "base64,".length;
  const end = script.indexOf('"', start);
  const module = await WebAssembly.compile(Buffer.from(script.slice(start, end), "base64"));
  const glue = (script.slice(0, start) + script.slice(end)).replace("default = index;", "default = Module;");
  const exported = {} as { default(settings: object): unknown };
  // Without `process` the factory awaits nothing. Without finalizers no destructor runs on a memory since replaced.
  const scope = { exports: exported, module: {}, location: {}, process: undefined, FinalizationRegistry: undefined };
  compileFunction(glue, Object.keys(scope))(...Object.values(scope));

  return (bytes, spareBytes) => {
    const instance = { exhausted: false } as Instance;
    const settings = {
      print() {},
      printErr() {},
      instantiateWasm(imports: object, receive: (wasm: object) => unknown): unknown {
        const wasm = new WebAssembly.Instance(module, imports);
        instance.memory = Object.values(wasm.exports).find((value) => value instanceof WebAssembly.Memory)!;
        // Emscripten makes its views of the memory now, and again only when it grows the memory itself.
        const missing = bytes - instance.memory.buffer.byteLength;
        if (missing > 0) instance.memory.grow(missing / WASM_PAGE_BYTES);
        return receive(wasm);
      },
    };
    // It adds the bindings to its argument.
    exported.default(settings);
    instance.bindings = settings as unknown as Bindings;
    limitGrowth(instance, bytes + spareBytes);
    return instance;
  };
}

function limitGrowth(instance: Instance, maxBytes: number): void {
  const { memory } = instance;
  const grow = memory.grow.bind(memory);
  memory.grow = (pages) => {
    instance.exhausted = memory.buffer.byteLength + pages * WASM_PAGE_BYTES > maxBytes;
    if (instance.exhausted) throw new RangeError("XGrammar is out of memory");
    return grow(pages);
  };
}
