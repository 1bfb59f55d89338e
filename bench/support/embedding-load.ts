// Passages to embed, and a client that sends them.
import { readFile } from "node:fs/promises";
import { readEmbeddingSpec } from "../../src/embedding/embedding-spec.js";
import { InputTokenizer } from "../../src/embedding/input-tokenizer.js";
import { readTextFiles } from "../../src/tokenizer/text-files.js";

const MOST_PARAGRAPHS = 4;

export interface Passage {
  text: string;
  tokens: number;
}

export interface Embedded {
  seconds: number;
  /** In base64. */
  vectors: string[];
  /** As a server counted them. */
  tokens?: number;
}

export type Embed = (texts: string[]) => Promise<Embedded>;

/** One to four paragraphs each, from all over the file. Those past the model's limit are left out, so no side truncates. */
export async function readPassages(path: string, modelFolder: string, count: number): Promise<Passage[]> {
  const spec = await readEmbeddingSpec(modelFolder);
  const tokenizer = await InputTokenizer.load(await readTextFiles(modelFolder), spec);
  const paragraphs = (await readFile(path, "utf8")).split(/\n\s*\n/);
  const passages: Passage[] = [];
  const stride = Math.max(MOST_PARAGRAPHS, Math.floor(paragraphs.length / count / 2));
  for (let turn = 0; passages.length < count; turn++) {
    const start = turn * stride;
    if (start >= paragraphs.length) throw new Error(`${path} has ${passages.length} passages, and ${count} are needed`);
    const words = paragraphs.slice(start, start + 1 + (turn % MOST_PARAGRAPHS)).join(" ");
    const text = words.replace(/\s+/g, " ").trim();
    const { length } = await tokenizer.tokenize(text, { truncate: false });
    if (text && length <= spec.text.maxTokens) passages.push({ text, tokens: length });
  }
  return passages;
}

/** Sends the passages in their own order, as OpenAI's SDK would. */
export function overHttp(url: string, requestSize: number, clients: number): Embed {
  return async (texts) => {
    const vectors: string[] = [];
    let [next, tokens] = [0, 0];
    const client = async (): Promise<void> => {
      while (next < texts.length) {
        const first = next;
        next += requestSize;
        const body = JSON.stringify({ input: texts.slice(first, next), encoding_format: "base64" });
        const headers = { "content-type": "application/json" };
        const response = await fetch(`${url}/v1/embeddings`, { method: "POST", headers, body });
        if (!response.ok) throw new Error(`${url} answered ${response.status}: ${await response.text()}`);
        const { data, usage } = (await response.json()) as {
          data: { index: number; embedding: string }[];
          usage: { prompt_tokens: number };
        };
        for (const { index, embedding } of data) vectors[first + index] = embedding;
        tokens += usage.prompt_tokens;
      }
    };
    const started = performance.now();
    await Promise.all(Array.from({ length: clients }, client));
    return { seconds: (performance.now() - started) / 1000, vectors, tokens };
  };
}

export function leastCosine(ours: readonly string[], theirs: readonly string[]): number {
  const decode = (text: string): Float32Array => new Float32Array(Uint8Array.from(Buffer.from(text, "base64")).buffer);
  const cosines = theirs.map((vector, index) => {
    const [first, second] = [decode(ours[index]!), decode(vector)];
    const product = first.reduce((sum, value, at) => sum + value * second[at]!, 0);
    return product / Math.hypot(...first) / Math.hypot(...second);
  });
  return cosines.reduce((least, cosine) => Math.min(least, cosine));
}
