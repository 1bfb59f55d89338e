import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { printable } from "../telemetry/logger.js";

export interface ServedModel {
  card: ModelCard;
  workers: number;
}

/** A public port, as a client on this machine finds it. */
export interface Entrance {
  address: string;
  generates: boolean;
  /** Defaults to `address` without TLS. */
  url?: string;
  needsKey?: boolean;
}

/** What `up` prints once it serves. Without a `front`, its workers serve a mesh that is elsewhere. */
export function readyBanner(models: readonly ServedModel[], front?: Entrance): string {
  const summary = models.map(describeModel).join(" and ") || "no model of its own";
  const lines = [
    `Stator is ready: ${summary}${front ? ` at ${urlOf(front)}` : ""}`,
    ...(front?.generates && models[0] ? sampleCommands(models[0].card, front) : []),
    "Ctrl-C stops it.",
  ];
  return lines.map((line) => `\n${printable(line)}\n`).join("");
}

function urlOf({ url, address }: Entrance): string {
  return url ?? `http://${address}`;
}

function describeModel({ card, workers }: ServedModel): string {
  return `${card.name} on ${workers} ${card.engine === "sim" ? "simulated " : ""}worker${workers === 1 ? "" : "s"}`;
}

/** They work as pasted. */
function sampleCommands({ name: model, kinds }: ModelCard, front: Entrance): string[] {
  const isChat = kinds.includes(ModelKind.CHAT);
  const messages = [{ role: "user", content: "What is the capital of France?" }];
  const text = "The capital of France is";
  const limits = { max_tokens: 200 };
  const httpBody = { model, ...(isChat ? { messages } : { prompt: text }), ...limits, temperature: 0 };
  const start = { model, ...(isChat ? { chat: { messages } } : { text }), ...limits, sampling: { temperature: 0 } };
  const path = isChat ? "/v1/chat/completions" : "/v1/completions";
  const url = urlOf(front);
  const key = front.needsKey ? ' -H "Authorization: Bearer $STATOR_API_KEY"' : "";
  const plaintext = url.startsWith("https:") ? "" : " -plaintext";
  return [
    `  curl ${url}${path}${key} -H 'Content-Type: application/json' -d ${shellJson(httpBody)}`,
    `  grpcurl${plaintext}${key} -d ${shellJson({ start })} ${front.address} stator.v1.GenerateService/Generate`,
  ];
}

/** JSON has its own escape for the one character that would end the shell's quotes. */
function shellJson(value: object): string {
  return `'${JSON.stringify(value).replaceAll("'", "\\u0027")}'`;
}
