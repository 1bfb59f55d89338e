import type { ActiveRequests } from "../../rpc/active-requests.js";
import type { GenerateHandler } from "../../rpc/generate/types.js";
import type { ClientSecurity } from "../../rpc/grpc-channel.js";
import type { ServiceBinding } from "../../rpc/service-binding.js";
import type { Logger } from "../../telemetry/logger.js";
import type { LoadedModel } from "../engines/definition.js";
import { KvReceiver, type PrefixPullMode } from "./kv-receiver.js";
import { KvSender } from "./kv-sender.js";
import { KvTickets } from "./kv-tickets.js";

/** A worker's way to give KV to others, and to get it from them. */
export interface KvExchange {
  /** Its KvTransferService. */
  binding: ServiceBinding;
  fetch: KvReceiver["fetch"];
  stats(): Record<string, number>;
  awaitHandover?(): Promise<void>;
}

export interface ExchangeOptions {
  selfId: string;
  generate: GenerateHandler;
  requests: ActiveRequests;
  maxQueue: number;
  prefixPull: PrefixPullMode;
  kvLeaseMs?: number | undefined;
  security: ClientSecurity;
  logger: Logger;
}

/** Undefined for an engine whose KV cannot move. */
export function openKvExchange(model: LoadedModel, options: ExchangeOptions): KvExchange | undefined {
  const { engine } = model;
  if (engine.handoff) {
    const tickets = new KvTickets(model, engine.handoff, options);
    return { binding: tickets.binding, fetch: (...args) => tickets.fetch(...args), stats: () => tickets.stats };
  }
  if (!engine.hold) return undefined;
  const receiver = new KvReceiver(model, options);
  const sender = new KvSender(model, options, options.kvLeaseMs);
  return {
    binding: sender.binding,
    fetch: (...args) => receiver.fetch(...args),
    stats: () => ({ ...receiver.stats, ...sender.stats }),
    awaitHandover: () => sender.awaitHandover(),
  };
}
