import { create } from "@bufbuild/protobuf";
import { type CompiledGrammar, GrammarCompiler } from "../../../src/engine/grammar/grammar-compiler.js";
import { GrammarMatchers } from "../../../src/engine/grammar/grammar-matchers.js";
import { packVocabulary, unpackVocabulary, type Vocabulary } from "../../../src/engine/grammar/vocabulary.js";
import { TaggedSchemasSchema } from "../../../src/gen/stator/v1/generate_pb.js";
import { TextModel } from "../../../src/prompt/text-model.js";
import { Random } from "../../chaos/random.js";
import { filesOf, REAL_MODEL } from "../../support/tokenizers.js";

export const never = new AbortController().signal;

export const schemaForm = (schema: unknown) => ({
  case: "jsonSchema" as const,
  value: typeof schema === "string" ? schema : JSON.stringify(schema),
});

export const taggedForm = (tagged) => ({ case: "tagged" as const, value: create(TaggedSchemasSchema, tagged) });

/** A token for each byte, and one to stop. Grammars compile at once for it, and a walk can reach any text. */
export const BYTES = packVocabulary(257, (id) => (id < 256 ? Uint8Array.of(id) : new Uint8Array()), [256]);

export async function realVocabulary() {
  const text = TextModel.load(await filesOf(REAL_MODEL));
  return { text, vocabulary: packVocabulary(text.vocabSize, (id) => text.tokenBytes(id), [text.eosTokenId]) };
}

/** A compiler and matchers, used as an engine uses them. */
export class Walker {
  readonly compiler: GrammarCompiler;
  readonly matchers = new GrammarMatchers();
  readonly stop: number;
  readonly #tokens: Uint8Array[];

  constructor(
    vocabulary: Vocabulary,
    private readonly encode = async (text: string) => [...Buffer.from(text)],
  ) {
    this.compiler = new GrammarCompiler(() => vocabulary);
    this.#tokens = unpackVocabulary(vocabulary);
    this.stop = vocabulary.stopTokenIds[0];
  }

  compile(schema: unknown) {
    return this.compiler.compile(schemaForm(schema), never);
  }

  allowed(matcher) {
    // Wider than the vocabulary, as some models' heads are.
    const logits = new Float32Array(this.#tokens.length + 300);
    matcher.mask(logits);
    const ids: number[] = [];
    for (let id = logits.indexOf(0); id >= 0; id = logits.indexOf(0, id + 1)) ids.push(id);
    return ids;
  }

  /** Picks allowed tokens at random until the stop token. Half of the picks favour what is rare or ends things. */
  async walk(grammar: CompiledGrammar, seed: string, maxTokens = 3000) {
    const random = new Random(seed);
    const matcher = await this.matchers.open(grammar);
    const pieces: Uint8Array[] = [];
    while (pieces.length < maxTokens) {
      let ids = this.allowed(matcher);
      if (ids.length === 0) throw new Error(`A dead end after ${Buffer.concat(pieces)}`);
      const wanted = random.pick([0x22, 0x5c, 0x5d, 0x7d, 0x2c, 0xf0, 0x75, 0x64, ...Array(8)]);
      const favoured = wanted ? ids.filter((id) => id === this.stop || this.#tokens[id].includes(wanted)) : [];
      if (favoured.length > 0) ids = favoured;
      const token = random.pick(ids);
      if (!matcher.accept(token)) throw new Error(`Token ${token} was allowed but not accepted`);
      if (token === this.stop) {
        matcher.close();
        return new TextDecoder("utf-8", { fatal: true }).decode(Buffer.concat(pieces));
      }
      pieces.push(this.#tokens[token]);
    }
    throw new Error(`No end to ${Buffer.concat(pieces)}`);
  }

  /** Whether a model could give this answer. Tokens that are replayed without masks must fare the same. */
  async allows(grammar: CompiledGrammar, answer: string) {
    const tokens = [...(await this.encode(answer)), this.stop];
    const [live, replayed] = [await this.matchers.open(grammar), await this.matchers.open(grammar)];
    const masked = tokens.every((token) => this.allowed(live).includes(token) && live.accept(token));
    const accepted = tokens.every((token) => replayed.accept(token));
    live.close();
    replayed.close();
    if (masked !== accepted) throw new Error(`mask and accept disagree about ${answer}`);
    return accepted;
  }
}
