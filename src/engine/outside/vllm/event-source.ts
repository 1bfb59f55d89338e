import { z } from "zod";
import { Code, StatorError } from "../../../common/stator-error.js";
import type { EngineHttp } from "../engine-http.js";
import type { EventSource } from "../events/event-feed.js";

const Source = z.object({ publisher: z.string(), endpoint: z.string(), replay_endpoint: z.string().nullish() });

/** Asks vLLM where it publishes its KV events. Gives the reason, as text, if there are none to follow. */
export async function findEventSource(http: EngineHttp): Promise<EventSource | string> {
  let byRank: Record<string, z.infer<typeof Source>>;
  try {
    byRank = await http.json(z.record(z.string(), Source), "/kv_event_sources");
  } catch (error) {
    if (StatorError.from(error).code !== Code.NotFound) throw error;
    return "this vLLM does not say where its KV events are: give --engine-events";
  }
  const [source] = Object.values(byRank).filter(({ publisher }) => publisher === "zmq");
  if (!source) return "vLLM publishes no KV events: start it with --kv-events-config";
  const { endpoint, replay_endpoint: replay } = source;
  // vLLM reports the interface that it bound, such as "*". Dial the host of its URL instead.
  const dialled = (bound: string): string => bound.replace(/^tcp:\/\/.*:/, `tcp://${new URL(http.url).hostname}:`);
  return { events: dialled(endpoint), replay: replay ? dialled(replay) : undefined };
}
