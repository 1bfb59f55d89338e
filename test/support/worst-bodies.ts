// The worst that a client can send to a gateway's public port. It imports only Node, so benchmarks use it too.
import { once } from "node:events";
import { type IncomingHttpHeaders, request as requestHttp1 } from "node:http";
import { type ClientHttp2Session, connect } from "node:http2";
import { brotliCompressSync, constants, gzipSync } from "node:zlib";

export interface WorstBody {
  name: string;
  /**
   * Takes HOST:PORT. Resolves to the HTTP status, or to the one that stands for an RPC's code. Of many requests it
   * gives the highest. A broken connection rejects.
   */
  send(address: string): Promise<number>;
}

export interface Sent {
  path: string;
  headers?: Record<string, string>;
  body: Buffer;
}

export interface Reply {
  status: number;
  /** The start of the body, or a gRPC status message. */
  text: string;
}

/** For a simulated worker with a context as long as real models have, which refuses less than a short one. */
export const WORKER_FLAGS = [
  "--engine=sim",
  "--sim-speedup=1000",
  "--context-length=100000",
  "--kv-cache-tokens=2000000",
  "--prefill-chunk=100000",
];

const MIB = 1024 * 1024;
const NEARLY_16_MIB = 16 * MIB - 1024;
const [CHAT, COMPLETIONS, RESPONSES] = ["/v1/chat/completions", "/v1/completions", "/v1/responses"];
export const GENERATE = "/stator.v1.GenerateService/Generate";
export const GENERATE_ONE = "/stator.v1.GenerateService/GenerateOne";
const TOKENIZE = "/stator.v1.ModelService/Tokenize";
const EMBEDDINGS = "/v1/embeddings";
const EMBED = "/stator.v1.EmbedService/Embed";
const TRANSCRIBE = "/stator.v1.TranscribeService/Transcribe";
const STATUS_OF_CODE: Record<string, number> = {
  0: 200,
  3: 400,
  4: 408,
  8: 429,
  12: 400,
  invalid_argument: 400,
  deadline_exceeded: 408,
  resource_exhausted: 429,
  unimplemented: 400,
};

const listOf = <Item>(length: number, item: (index: number) => Item): Item[] =>
  Array.from({ length }, (_, index) => item(index));
const arrayOf = (item: string, count: number): string => `[${`${item},`.repeat(count - 1)}${item}]`;
const keysOf = (count: number): string => `{${listOf(count, (index) => `"k${index}":1`)}}`;
const cjk = (length: number, seed = 0): string =>
  listOf(length, (index) => String.fromCharCode(0x4e00 + (((index + seed) * 7919) % 20_000))).join("");
const user = (content: string): object => ({ role: "user", content });
const HI = `"max_tokens":1,"messages":[{"role":"user","content":"Hi"}]`;

const json = (path: string, body: string | object): Sent => ({
  path,
  body: Buffer.from(typeof body === "string" ? body : JSON.stringify({ max_tokens: 1, ...body })),
});
const metadata = (value: string): Sent => json(CHAT, `{${HI},"metadata":${value}}`);
const withTool = (schema: string): Sent =>
  json(CHAT, `{${HI},"tools":[{"function":{"name":"f","parameters":${schema}}}]}`);
const withCall = (given: string): Sent =>
  json(CHAT, { messages: [{ role: "assistant", tool_calls: [{ function: { name: "f", arguments: given } }] }] });
const blocks = (role: string, turns: number, block: object): Sent =>
  json("/v1/messages", { messages: Array(turns).fill({ role, content: Array(1000).fill(block) }) });
export const gzipped = (sent: Sent): Sent => ({
  ...sent,
  headers: { ...sent.headers, "content-encoding": "gzip" },
  body: gzipSync(sent.body),
});

/** A length-delimited protobuf field. */
export function field(number: number, content: Buffer | string): Buffer {
  const head = [(number << 3) | 2];
  let length = Buffer.byteLength(content);
  for (; length >= 0x80; length >>>= 7) head.push(length | 0x80);
  return Buffer.concat([Buffer.from([...head, length]), Buffer.from(content)]);
}

const repeated = (bytes: number[], count: number): Buffer => Buffer.alloc(bytes.length * count, Buffer.from(bytes));
/** A GenerateRequest or a GenerateOneRequest, for one token. */
export const startOf = (fields: Buffer): Buffer => field(1, Buffer.concat([Buffer.from([0x30, 1]), fields]));
export const emptyMessages = (count: number): Buffer => startOf(field(3, repeated([0x0a, 0], count)));
const tokenIds = (count: number): Buffer => startOf(field(5, field(1, Buffer.alloc(count, 1))));

export function envelope(message: Buffer, isCompressed = false): Buffer {
  const prefix = Buffer.from([Number(isCompressed), 0, 0, 0, 0]);
  prefix.writeUInt32BE(message.length, 1);
  return Buffer.concat([prefix, message]);
}

const COMPRESS = {
  gzip: gzipSync,
  br: (bytes: Buffer) => brotliCompressSync(bytes, { params: { [constants.BROTLI_PARAM_QUALITY]: 1 } }),
};

/** `type` is such as "grpc", "grpc-web+json" or "connect+proto". */
export function rpc(type: string, message: Buffer | string, encoding?: "gzip" | "br", path = GENERATE_ONE): Sent {
  const headers: Record<string, string> = { "content-type": `application/${type}` };
  const bytes = Buffer.from(message);
  if (!encoding) return { path, headers, body: envelope(bytes) };
  headers[type.startsWith("grpc") ? "grpc-encoding" : "connect-content-encoding"] = encoding;
  return { path, headers, body: envelope(COMPRESS[encoding](bytes), true) };
}

async function readReply(body: AsyncIterable<Buffer>, status: number, headers: IncomingHttpHeaders): Promise<Reply> {
  let [text, tail] = ["", ""];
  for await (const chunk of body) {
    if (text.length < 1000) text += chunk.toString("utf8", 0, 1000);
    tail = (tail + chunk.subarray(-1000)).slice(-1000);
  }
  if (status !== 200 || !/^application\/(grpc|connect)/.test(headers["content-type"] ?? "")) return { status, text };
  const code = headers["grpc-status"] ?? /(?:grpc-status: ?|"code":")(\w+)/.exec(tail)?.[1] ?? 0;
  const message = headers["grpc-message"] ?? /grpc-message: ?(\S+)/.exec(tail)?.[1];
  return { status: STATUS_OF_CODE[String(code)] ?? 500, text: message ? decodeURIComponent(String(message)) : text };
}

export async function overHttp1(address: string, { path, headers, body }: Sent): Promise<Reply> {
  const options = { method: "POST", headers: { ...headers, connection: "keep-alive" }, agent: false };
  const request = requestHttp1(`http://${address}${path}`, options);
  try {
    const [response] = await once(request.end(body), "response");
    return await readReply(response, response.statusCode, response.headers);
  } finally {
    request.on("error", () => {}).destroy();
  }
}

/** With `isLeftOpen` the body never ends. */
export async function overHttp2(session: ClientHttp2Session, sent: Sent, isLeftOpen = false): Promise<Reply> {
  const stream = session.request({ ":method": "POST", ":path": sent.path, ...sent.headers });
  if (isLeftOpen) stream.write(sent.body);
  else stream.end(sent.body);
  const headers = await new Promise<IncomingHttpHeaders>((resolve, reject) => {
    stream.once("response", resolve).on("error", reject);
    stream.once("close", () => reject(new Error("the stream closed with no response")));
  });
  stream.once("trailers", (trailers) => Object.assign(headers, trailers));
  return readReply(stream.iterator({ destroyOnReturn: false }), Number(headers[":status"]), headers);
}

export async function withSession<Result>(
  address: string,
  use: (session: ClientHttp2Session) => Promise<Result>,
): Promise<Result> {
  const session = connect(`http://${address}`, { maxSessionMemory: 4096, peerMaxConcurrentStreams: 10_000 });
  try {
    await once(session, "connect");
    return await use(session.on("error", () => {}));
  } finally {
    session.destroy();
  }
}

const highest = async (replies: Promise<Reply>[]): Promise<number> =>
  Math.max(...(await Promise.all(replies)).map(({ status }) => status));

/** Sends `count` copies at once, each on a connection of its own. */
function http1(name: string, make: () => Sent, count = 1): WorstBody {
  const send = (address: string, sent = make()): Promise<number> =>
    highest(listOf(count, () => overHttp1(address, sent)));
  return { name, send: (address) => send(address) };
}

/** Sends `count` copies at once, on one connection. */
function http2(name: string, make: () => Sent, count = 1): WorstBody {
  const send = (session: ClientHttp2Session, sent = make()): Promise<number> =>
    highest(listOf(count, () => overHttp2(session, sent)));
  return { name, send: (address) => withSession(address, (session) => send(session)) };
}

/** Leaves `count` requests unfinished on one connection. Its status is that of someone else's request meanwhile. */
function stalled(name: string, make: () => Sent, count: number, awaitsReplies = false): WorstBody {
  const stall = async (address: string, session: ClientHttp2Session): Promise<number> => {
    const { path, headers, body } = make();
    const written = listOf(count, () => {
      const stream = session.request({ ":method": "POST", ":path": path, ...headers }).on("error", () => {});
      return new Promise<unknown>((resolve) => {
        stream.resume().once("close", resolve).once("response", resolve);
        stream.write(body, () => awaitsReplies || resolve(undefined));
      });
    });
    await Promise.all(written);
    // A ping is answered once all before it has been read.
    await new Promise((resolve) => session.ping(resolve));
    return (await overHttp1(address, json(CHAT, `{${HI}}`))).status;
  };
  return { name, send: (address) => withSession(address, (session) => stall(address, session)) };
}

/** Stores a long conversation, and sends `count` short requests at once that each recall it. */
function recalled(name: string, count: number): WorstBody {
  const send = async (address: string): Promise<number> => {
    const { status, text } = await overHttp1(address, responseTo({ input: listOf(9000, () => user("a")) }));
    // A model with a short context refuses it.
    if (status !== 200) return status;
    const next = responseTo({ input: "Hi", previous_response_id: /resp_\w+/.exec(text)![0] });
    return highest(listOf(count, () => overHttp1(address, next)));
  };
  return { name, send };
}

const responseTo = (body: object): Sent => json(RESPONSES, { max_output_tokens: 1, ...body });
const namespaces = (): object[] =>
  listOf(78, (outer) => ({
    type: "namespace",
    name: `n${outer}`,
    tools: listOf(500, (inner) => ({ type: "function", name: `f${inner}` })),
  }));
/** Nearly as many tokens as can be counted. */
const words = (): string => " word".repeat(260_000);
const someTokens = (): number[] => listOf(260_000, (index) => index % 40_000);
const padded = (): Sent => metadata(`"${"a".repeat(NEARLY_16_MIB)}"`);
const recordingForm = (): Sent => ({
  path: "/v1/audio/transcriptions",
  headers: { "content-type": "multipart/form-data; boundary=x" },
  body: Buffer.from(`--x\r\nContent-Disposition: form-data; name="file"\r\n\r\n${"a".repeat(25 * MIB)}\r\n--x--\r\n`),
});
const hugeText = (): Buffer => startOf(field(4, Buffer.alloc(NEARLY_16_MIB, "a")));
const jsonStart = (input: string): string => `{"start":{"maxTokens":1,${input}}}`;
const emptyJsonMessages = (): string => jsonStart(`"chat":{"messages":${arrayOf("{}", 5_500_000)}}`);

/** None names a model, so the gateway must serve only one. Some are just within a limit, and cost the most that is allowed. */
export const WORST_BODIES: WorstBody[] = [
  http1("128 prompts of 43,000 CJK characters", () => json(COMPLETIONS, { prompt: Array(128).fill(cjk(43_000)) })),
  http1("24 requests of 80,000 CJK characters", () => json(COMPLETIONS, { prompt: cjk(80_000) }), 24),
  http1("4 million CJK characters", () => json(CHAT, { messages: [user(cjk(40_000).repeat(100))] })),
  http1("One word of 4 million letters", () => json(COMPLETIONS, { prompt: "qz".repeat(2_000_000) })),
  http1("4 million spaces", () => json(COMPLETIONS, { prompt: " ".repeat(4_000_000) })),
  http1("300,000 special tokens", () => json(CHAT, { messages: [user("<|im_end|>".repeat(300_000))] })),
  http1(
    "3 gzip bodies of nested arrays",
    () => gzipped(metadata(arrayOf("[".repeat(100) + "]".repeat(100), 83_000))),
    3,
  ),
  http1("80 bodies of 16 MiB", padded, 80),
  http2("80 bodies of 16 MiB, HTTP/2", padded, 80),
  http2("40 gzip bodies of 16 MiB", () => gzipped(padded()), 40),
  http1("5.5 million {} in metadata", () => gzipped(metadata(arrayOf("{}", 5_500_000)))),
  http2("5.5 million {} in messages", () => json(CHAT, `{"messages":${arrayOf("{}", 5_500_000)}}`)),
  http1("119,000 keys", () =>
    json(CHAT, `{${HI},"tools":[{"function":{"name":"f","parameters":{}}}],${keysOf(119_000).slice(1)}`),
  ),
  http1("59,000 objects of different shapes", () => metadata(`[${listOf(59_000, (index) => `{"k${index}":1}`)}]`)),
  http1("2 million token ids", () => json(COMPLETIONS, `{"prompt":${arrayOf("1", 2_000_000)}}`)),
  http1("8 million escaped quotes in a schema", () => withTool(`{"title":"${'\\"'.repeat(8_000_000)}"}`)),
  http1("16 MiB of spaces in a schema", () => withTool(`{${" ".repeat(NEARLY_16_MIB)}}`)),
  http1("119,000 {} in a schema", () => withTool(`{"examples":${arrayOf("{}", 119_000)}}`)),
  http1("5 million {} in a call's arguments", () => withCall(`{"a":${arrayOf("{}", 5_000_000)}}`)),
  http1("130,000 {} in a call's arguments", () => withCall(`{"a":${arrayOf("{}", 130_000)}}`)),
  http1("65,000 template variables", () => json(CHAT, `{${HI},"chat_template_kwargs":${keysOf(65_000)}}`)),
  http1("4 chats of 10,000 messages", () => json(CHAT, { messages: listOf(10_000, (index) => user(`${index}`)) }), 4),
  http1("39,000 parts", () =>
    json(CHAT, { messages: Array(39).fill({ role: "user", content: Array(1000).fill({ type: "text", text: "a" }) }) }),
  ),
  http1("39,000 text blocks, Messages", () => blocks("user", 39, { type: "text", text: "a" })),
  http1("19,000 tool_use blocks, Messages", () =>
    blocks("assistant", 19, { type: "tool_use", id: "1", name: "f", input: {} }),
  ),
  http1("29,000 tool_result blocks, Messages", () =>
    blocks("user", 29, { type: "tool_result", tool_use_id: "1", content: "a" }),
  ),
  http1("15 MB of signatures, Messages", () =>
    blocks("assistant", 1, { type: "thinking", signature: `stator.v1.${"_".repeat(15_000)}` }),
  ),
  http1("128 choices of 50,000 tokens", () => json(COMPLETIONS, { n: 128, prompt: Array(50_000).fill(7) })),
  http1("128 choices with 64 long stop strings", () =>
    json(COMPLETIONS, { n: 128, prompt: "Hi", stop: listOf(64, (index) => cjk(1024, index)) }),
  ),
  http1("128 prompts with 16,384 biases", () =>
    json(COMPLETIONS, { prompt: Array(128).fill("Hi"), logit_bias: { ...Array(16_384).fill(1) } }),
  ),
  http1("128 echoes of 100,000 characters", () =>
    json(COMPLETIONS, { n: 128, echo: true, prompt: " word".repeat(20_000) }),
  ),
  http1("128 echoes with 20 scores a token", () =>
    json(COMPLETIONS, { n: 128, echo: true, logprobs: 20, prompt: Array(8000).fill(7) }),
  ),
  http1("4 responses to 10,000 items", () => responseTo({ input: listOf(10_000, (index) => user(`${index}`)) }), 4),
  http1("5.5 million {} in input", () => json(RESPONSES, `{"input":${arrayOf("{}", 5_500_000)}}`)),
  http1("39,000 tools in namespaces", () => responseTo({ input: [{ type: "additional_tools", tools: namespaces() }] })),
  http1("2 million control characters in a custom call", () =>
    responseTo({ input: [{ type: "custom_tool_call", call_id: "1", name: "f", input: "\x01".repeat(2_000_000) }] }),
  ),
  recalled("100 responses that go on from 9,000 stored items", 100),
  http1("260,000 tokens to count, with their strings", () =>
    json("/tokenize", { prompt: words(), return_token_strs: true }),
  ),
  http1("24 chats of 260,000 tokens to count", () => json("/tokenize", { messages: [user(words())] }), 24),
  http1("4 million CJK characters to count", () => json("/tokenize", { prompt: cjk(40_000).repeat(100) })),
  http1("260,000 tokens to count, Messages", () => json("/v1/messages/count_tokens", { messages: [user(words())] })),
  http1("260,000 tokens to count, Responses", () => json(`${RESPONSES}/input_tokens`, { input: words() })),
  http2("260,000 tokens to count, gRPC", () =>
    rpc("grpc", Buffer.concat([startOf(field(4, words())), Buffer.from([0x10, 1])]), undefined, TOKENIZE),
  ),
  http1("24 lists of 260,000 tokens to turn into text", () => json("/detokenize", { tokens: someTokens() }), 24),
  http1("2 million tokens to turn into text", () => json("/detokenize", `{"tokens":${arrayOf("1", 2_000_000)}}`)),
  http1(
    "24 batches of 2,048 long texts to embed",
    () => json(EMBEDDINGS, { input: Array(2048).fill("word ".repeat(1600)), truncate: true }),
    24,
  ),
  http1("2,048 lists of 1,000 token ids to embed", () =>
    json(EMBEDDINGS, { input: Array(2048).fill(Array(1000).fill(1)) }),
  ),
  http1("2,048 documents of 50 fields to rerank", () =>
    json(
      "/v1/rerank",
      `{"query":"a","rank_fields":[${listOf(50, (index) => `"k${index}"`)}],"documents":${arrayOf(keysOf(50), 2048)}}`,
    ),
  ),
  http2("8 million empty texts to embed, gRPC", () => rpc("grpc", repeated([0x12, 0], 8_000_000), "gzip", EMBED)),
  http1("40 recordings of 25 MiB", recordingForm, 40),
  http2("24 recordings of 25 MiB, gRPC", () => rpc("grpc", field(2, Buffer.alloc(25 * MIB)), "gzip", TRANSCRIBE), 24),
  http2("8 million empty messages, gRPC", () => rpc("grpc", emptyMessages(8_000_000))),
  http1("8 million empty messages, gRPC-Web, gzip", () => rpc("grpc-web", emptyMessages(8_000_000), "gzip")),
  http2("119,000 empty messages, Connect, Brotli", () => rpc("connect+proto", emptyMessages(119_000), "br")),
  http2("5 million unknown fields, gRPC", () => rpc("grpc", startOf(repeated([0xf8, 0x07, 0], 5_000_000)))),
  http2("16 million token ids, gRPC", () => rpc("grpc", tokenIds(NEARLY_16_MIB), "gzip")),
  http2("2 million token ids, gRPC", () => rpc("grpc", tokenIds(2_000_000))),
  http1("2 million token ids, Connect JSON", () =>
    rpc("connect+json", jsonStart(`"tokens":{"ids":${arrayOf("1", 2_000_000)}}`)),
  ),
  http1("5.5 million {}, Connect JSON, gzip", () => rpc("connect+json", emptyJsonMessages(), "gzip")),
  http1("119,000 {}, gRPC-Web JSON", () =>
    rpc("grpc-web+json", jsonStart(`"chat":{"messages":${arrayOf("{}", 119_000)}}`)),
  ),
  http2("40 messages of 16 MiB, gRPC", () => rpc("grpc", hugeText()), 40),
  http2("50,000 empty commands on a stream", () => ({
    ...rpc("grpc", "", undefined, GENERATE),
    body: Buffer.alloc(250_000),
  })),
  stalled("40 streams left open after 16 MiB", () => rpc("grpc", hugeText(), "gzip", GENERATE), 40, true),
  stalled("40 uploads that stop at 15 MiB", () => ({ path: CHAT, body: Buffer.alloc(15 * MIB, " ") }), 40),
  stalled("10,000 uploads that stop at {", () => json(CHAT, "{"), 10_000),
  stalled(
    "10,000 gRPC messages that never come",
    () => ({ ...rpc("grpc", ""), body: Buffer.from([0, 0, 255, 0, 0]) }),
    10_000,
  ),
  stalled(
    "10,000 silent gRPC streams",
    () => ({ ...rpc("grpc", "", undefined, GENERATE), body: Buffer.from([0]) }),
    10_000,
  ),
];
