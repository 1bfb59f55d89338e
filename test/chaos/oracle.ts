import { readFileSync } from "node:fs";
import { join } from "node:path";
import { Tokenizer } from "tokenizers";

export interface Question {
  prompt: number[];
  maxTokens: number;
  /** Undefined is greedy. */
  seed: number | undefined;
  stop: string[];
}

export interface Answer {
  tokens: number[];
  text: string;
  /** Empty if the answer ran to its length. */
  stopString: string;
}

/** What the simulated model must answer, worked out in the plainest way and with none of Stator's code. */
export class Oracle {
  readonly #tokenizer: Tokenizer;
  readonly #bytesOfToken: Buffer[] = [];

  /** For a model with a byte-level vocabulary. */
  constructor(modelFolder: string) {
    const path = join(modelFolder, "tokenizer.json");
    this.#tokenizer = Tokenizer.fromFile(path);
    const byteOf = byteLevelAlphabet();
    for (const [piece, id] of Object.entries<number>(JSON.parse(readFileSync(path, "utf8")).model.vocab)) {
      this.#bytesOfToken[id] = Buffer.from([...piece].map((letter) => byteOf.get(letter)));
    }
  }

  async encode(text: string): Promise<number[]> {
    return (await this.#tokenizer.encode(text)).getIds();
  }

  answer({ prompt, maxTokens, seed = 0, stop }: Question): Answer {
    const first = Math.floor(this.#bytesOfToken.length / 4);
    const end = Math.ceil(this.#bytesOfToken.length / 2);
    const absorb = (state: number, token: number): number => murmurMix(state + token + 1);
    const decoder = new TextDecoder("utf-8", { ignoreBOM: true });
    const tokens: number[] = [];
    let text = "";
    for (let state = prompt.reduce(absorb, 0); tokens.length < maxTokens; state = absorb(state, tokens.at(-1))) {
      tokens.push(first + (murmurMix(state ^ seed) % (end - first)));
      text += decoder.decode(this.#bytesOfToken[tokens.at(-1)], { stream: true });
      const [stopString] = stop.filter((one) => text.includes(one)).sort((a, b) => text.indexOf(a) - text.indexOf(b));
      if (stopString) return { tokens, text: text.slice(0, text.indexOf(stopString)), stopString };
    }
    return { tokens, text, stopString: "" };
  }
}

/** MurmurHash3's finaliser. */
function murmurMix(value: number): number {
  const once = Math.imul(value ^ (value >>> 16), 0x85ebca6b);
  const twice = Math.imul(once ^ (once >>> 13), 0xc2b2ae35);
  return (twice ^ (twice >>> 16)) >>> 0;
}

/** GPT-2's: a visible Latin-1 character stands for its own byte, and the other bytes take the letters from U+0100. */
function byteLevelAlphabet(): Map<string, number> {
  const byteOf = new Map<string, number>();
  for (let byte = 0, next = 0x100; byte < 256; byte++) {
    const letter = String.fromCharCode(byte);
    byteOf.set(/[!-~¡-¬®-ÿ]/.test(letter) ? letter : String.fromCharCode(next++), byte);
  }
  return byteOf;
}
