import { encode } from "@msgpack/msgpack";
import { afterEach, beforeEach, expect, test } from "vitest";
import { Publisher } from "zeromq";
import { Code } from "../../../../src/common/stator-error.js";
import { FinishReason } from "../../../../src/gen/stator/v1/generate_pb.js";
import { GatewayClient } from "../../../../src/index.js";
import { LocalMesh } from "../../../support/local-mesh.js";
import { collect, readAnswer, tokenInput } from "../../../support/requests.js";
import { range } from "../../../support/sim-scheduler.js";
import { serveJson } from "../vllm/support/recorder.js";

const ANSWER = [504, 3575, 282, 4649];
const PAGE = 16;
const closers = [];
let mesh: LocalMesh;
beforeEach(() => {
  mesh = new LocalMesh();
});
afterEach(async () => {
  await mesh.close();
  for (const close of closers.splice(0)) close();
});

/** An SGLang 1.0.1 as its source reads: `http_server.py`, `tokenizer_manager.py` and `kv_events.py`. */
async function start({ isIncremental = false, ending = { type: "length" } } = {}) {
  const socket = new Publisher({ linger: 0 });
  await socket.bind("tcp://127.0.0.1:*");
  const kv_events = { endpoint_port_base: Number(socket.lastEndpoint.split(":").at(-1)), block_size: PAGE };
  const replies = {
    "/health": {},
    "/model_info": { model_path: "/models/m", served_model_name: "imitation" },
    "/server_info": {
      max_req_input_len: 250,
      max_total_num_tokens: 4096,
      page_size: PAGE,
      kv_events,
      incremental_streaming_output: isIncremental,
    },
  };
  const bodies = [];
  const server = await serveJson(async (path, body, response) => {
    if (path !== "/generate") return response.writeHead(replies[path] ? 200 : 404).end(JSON.stringify(replies[path]));
    const sequence = Buffer.alloc(8);
    sequence.writeBigInt64BE(BigInt(bodies.push(body) - 1));
    const hashOf = (page) => (page < 0 ? null : -(2n ** 60n) - BigInt(100 * bodies.length + page));
    const events = range(Math.floor(body.input_ids.length / PAGE)).map((page) => ({
      type: "BlockStored",
      block_hashes: [hashOf(page)],
      parent_block_hash: hashOf(page - 1),
      token_ids: body.input_ids.slice(page * PAGE, (page + 1) * PAGE),
      block_size: PAGE,
      lora_id: null,
      medium: "GPU",
      ...(body.cache_salt && { cache_salt: body.cache_salt }),
    }));
    await socket.send(["", sequence, encode([1.5, events, 0], { useBigInt64: true })]);
    for (const [index, token] of ANSWER.entries()) {
      const meta_info = { cached_tokens: 3, finish_reason: index === ANSWER.length - 1 ? ending : null };
      response.write(
        `data: ${JSON.stringify({ output_ids: isIncremental ? [token] : ANSWER.slice(0, index + 1), meta_info })}\n\n`,
      );
    }
    response.end("data: [DONE]\n\n");
  });
  const worker = await mesh.worker({ engine: "sglang", engineUrl: server.url });
  const client = new GatewayClient((await mesh.gateway()).address);
  closers.push(
    server.close,
    () => socket.close(),
    () => client.close(),
  );
  return { worker, bodies, generate: (fields) => client.generate({ input: tokenInput(range(40, 100)), ...fields }) };
}

test.each([false, true])("each token comes once, with incremental output %s", async (isIncremental) => {
  const { generate, bodies } = await start({ isIncremental });
  const { tokens, finish } = await readAnswer(generate({ sampling: { topK: 0, logitBias: { 7: 5 } } }));
  expect([tokens, finish.reason, finish.usage.cachedTokens]).toEqual([ANSWER, FinishReason.LENGTH, 3]);
  expect(bodies[0].sampling_params).toMatchObject({
    max_new_tokens: 210,
    top_k: -1,
    ignore_eos: false,
    logit_bias: { 7: 5 },
  });
});

test("a stop token holds although ignore_eos turns the server's own off", async () => {
  const { generate, bodies } = await start();
  const { tokens, finish } = await readAnswer(generate({ ignoreEos: true, stopTokenIds: [ANSWER[1]] }));
  expect([tokens, finish.reason, bodies[0].sampling_params.ignore_eos]).toEqual([
    ANSWER.slice(0, 2),
    FinishReason.STOP,
    true,
  ]);
});

test("an abort is an error, not an end", async () => {
  const { generate } = await start({ ending: { type: "abort", message: "no such grammar", status_code: 400 } });
  await expect(collect(generate({}))).rejects.toMatchObject({
    code: Code.InvalidArgument,
    message: expect.stringContaining("no such grammar"),
  });
});

test("its KV events, with signed hashes, keep salts apart", async () => {
  const { generate, worker } = await start();
  // A subscription takes a moment to reach the publisher, so the first events may be lost.
  const cachedAfter = async (cacheSalt) => (await collect(generate({ cacheSalt }))) && worker.stats().cachedBlocks;
  await expect.poll(() => cachedAfter("ann")).toBe(2);
  await expect.poll(() => cachedAfter("")).toBe(4);
  expect((await collect(generate({ cacheSalt: "bob" })))[0].route.overlapTokens).toBe(0);
});
