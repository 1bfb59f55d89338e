// This build of XGrammar cannot serialise what it compiles. But all its state is in its WebAssembly memory, so a copy
// of that memory, put into a new instance on any thread, is the same objects at the same addresses.
import { withMarkers } from "./string-budget.js";
import type { Vocabulary } from "./vocabulary.js";
import type { CompilerHandle, Handle, Instance, Instantiate } from "./xgrammar.js";

const PAGE_BYTES = 4096;
const ZERO_PAGE = new Uint8Array(PAGE_BYTES);
const MAX_VOCABULARY_BYTES = 1024 * 1024 * 1024;

/** A memory that holds a compiler for one vocabulary. */
export interface VocabularyImage {
  /** Shared between threads. Zeros follow it. */
  bytes: Uint8Array;
  memoryBytes: number;
  compilerAddress: number;
  /** Shared too. */
  vocabulary: Vocabulary;
}

/** The pages of a VocabularyImage that compiling a grammar changed or added. */
export interface GrammarImage {
  /** Shared between threads. */
  bytes: Uint8Array;
  /** Where each page of `bytes` belongs. */
  offsets: Uint32Array;
  memoryBytes: number;
  grammarAddress: number;
}

export interface Restored {
  instance: Instance;
  compiler: CompilerHandle;
  /** Usable only if a GrammarImage was given. */
  grammar: Handle;
}

export function captureVocabulary(instantiate: Instantiate, vocabulary: Vocabulary): VocabularyImage {
  const instance = instantiate(0, MAX_VOCABULARY_BYTES);
  const { bytes, ends, stopTokenIds } = vocabulary;
  const compiler = createCompiler(instance, withMarkers(vocabulary), stopTokenIds);
  const memory = Buffer.from(instance.memory.buffer);
  let end = memory.length;
  while (memory.subarray(end - PAGE_BYTES, end).equals(ZERO_PAGE)) end -= PAGE_BYTES;
  return {
    bytes: share(memory.subarray(0, end)),
    memoryBytes: memory.length,
    compilerAddress: compiler.$$.ptr,
    vocabulary: { bytes: share(bytes), ends: new Uint32Array(share(ends).buffer), stopTokenIds },
  };
}

export function captureGrammar(instance: Instance, base: VocabularyImage, grammar: Handle): GrammarImage {
  const memory = Buffer.from(instance.memory.buffer);
  const changed: number[] = [];
  for (let offset = 0; offset < memory.length; offset += PAGE_BYTES) {
    const before = offset < base.bytes.length ? pageAt(base.bytes, offset) : ZERO_PAGE;
    if (Buffer.compare(pageAt(memory, offset), before) !== 0) changed.push(offset);
  }
  const bytes = new Uint8Array(new SharedArrayBuffer(changed.length * PAGE_BYTES));
  for (const [index, offset] of changed.entries()) bytes.set(pageAt(memory, offset), index * PAGE_BYTES);
  return { bytes, offsets: Uint32Array.from(changed), memoryBytes: memory.length, grammarAddress: grammar.$$.ptr };
}

/** A new instance that holds the images, and may grow by `spareBytes`. */
export function restore(
  instantiate: Instantiate,
  spareBytes: number,
  base: VocabularyImage,
  changes?: GrammarImage,
): Restored {
  const instance = instantiate((changes ?? base).memoryBytes, spareBytes);
  // A handle cannot be made from an address, so handles to trivial objects are made, and pointed at the real ones.
  const compiler = createCompiler(instance, [], []);
  const grammar = compiler.CompileGrammar(instance.bindings.Grammar.FromEBNF('root ::= "a"', "root"));
  compiler.$$.ptr = base.compilerAddress;
  grammar.$$.ptr = changes?.grammarAddress ?? 0;

  const memory = new Uint8Array(instance.memory.buffer);
  memory.set(base.bytes);
  changes?.offsets.forEach((offset, index) => {
    memory.set(pageAt(changes.bytes, index * PAGE_BYTES), offset);
  });
  return { instance, compiler, grammar };
}

function createCompiler({ bindings }: Instance, tokens: Uint8Array[], stopTokenIds: number[]): CompilerHandle {
  const strings = bindings.vecStringFromJSArray(tokens);
  const stops = bindings.vecIntFromJSArray(stopTokenIds);
  const tokenizer = new bindings.TokenizerInfo(strings, "RAW", tokens.length, stops, false);
  strings.delete();
  return new bindings.GrammarCompiler(tokenizer, 1, false);
}

function share({ buffer, byteOffset, byteLength }: Uint8Array | Uint32Array): Uint8Array {
  const shared = new Uint8Array(new SharedArrayBuffer(byteLength));
  shared.set(new Uint8Array(buffer, byteOffset, byteLength));
  return shared;
}

function pageAt(bytes: Uint8Array, offset: number): Uint8Array {
  return bytes.subarray(offset, offset + PAGE_BYTES);
}
