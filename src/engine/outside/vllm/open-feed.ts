import { invalid, messageOf } from "../../../common/stator-error.js";
import type { OutsideContext } from "../outside-engine.js";
import type { VllmEvent } from "./event-batch.js";
import { EventFeed, type EventSource } from "./event-feed.js";

/** Subscribes to KV events in vLLM's encoding, which SGLang has too. Gives the reason, as text, if that is impossible. */
export async function openEventFeed(
  { http: { name }, logger }: OutsideContext,
  source: EventSource,
  onEvents: (events: VllmEvent[]) => void,
): Promise<EventFeed | string> {
  const zeromq = await import("zeromq").catch(messageOf);
  if (typeof zeromq === "string") return `${name}'s KV events need the package zeromq: ${zeromq.split("\n")[0]}`;
  const feed = new EventFeed(
    zeromq,
    source,
    { onEvents, warn: (message, cause) => logger.warn({ cause }, message) },
    name,
  );
  await feed.start().catch((error) => {
    feed.close();
    throw invalid("--engine-events", `must be an address that ZeroMQ can dial (${messageOf(error)})`, source.events);
  });
  return feed;
}
