import { setTimeout as sleep } from "node:timers/promises";
import { encode } from "@msgpack/msgpack";
import { XPublisher } from "zeromq";
import { range } from "../../../support/sim-scheduler.js";
import { serveJson } from "../vllm/support/recorder.js";

const PAGE = 16;

/**
 * An SGLang 1.0.1 as its source reads: `http_server.py`, `tokenizer_manager.py` and `kv_events.py`.
 * `answerTo(body)` gives the tokens, and the `ending` that comes with the last.
 */
export async function imitateSglang(answerTo, isIncremental = false) {
  const socket = new XPublisher({ linger: 0, sendTimeout: 0 });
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
    const number = bodies.push(body) - 1;
    const sequence = Buffer.alloc(8);
    sequence.writeBigInt64BE(BigInt(number));
    await socket.send(["", sequence, encode([1.5, pagesOf(body, number), 0], { useBigInt64: true })]);
    const { tokens, ending, cachedTokens = 0 } = await answerTo(body);
    for (const [index, token] of tokens.entries()) {
      if (response.destroyed) return;
      const meta_info = { cached_tokens: cachedTokens, finish_reason: index === tokens.length - 1 ? ending : null };
      const output_ids = isIncremental ? [token] : tokens.slice(0, index + 1);
      response.write(`data: ${JSON.stringify({ output_ids, meta_info })}\n\n`);
      await sleep(2);
    }
    response.end("data: [DONE]\n\n");
  });
  const close = () => {
    server.close();
    socket.close();
  };
  // Events that are published before this are lost.
  const subscribed = socket.receive().catch(() => {});
  return { url: server.url, bodies, subscribed, close };
}

function pagesOf({ input_ids: ids, cache_salt }, number: number) {
  const hashOf = (page) => (page < 0 ? null : -(2n ** 60n) - BigInt(100 * number + page));
  return range(Math.floor(ids.length / PAGE)).map((page) => ({
    type: "BlockStored",
    block_hashes: [hashOf(page)],
    parent_block_hash: hashOf(page - 1),
    token_ids: ids.slice(page * PAGE, (page + 1) * PAGE),
    block_size: PAGE,
    lora_id: null,
    medium: "GPU",
    ...(cache_salt && { cache_salt }),
  }));
}
