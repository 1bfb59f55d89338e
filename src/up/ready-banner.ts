import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { generates, takesKind } from "../request/model-kinds.js";
import type { PublicPort } from "../roles/public-port.js";
import { printable } from "../telemetry/logger.js";

export interface ServedModel {
  card: ModelCard;
  workers: number;
}

const QUESTION = "What is the capital of France?";

/** One request, over HTTP and over gRPC. */
interface Sample {
  path: string;
  httpBody: object;
  method: string;
  message: object;
}

/** The public port of a gateway, which generates, or of a router, which does not. */
type FrontPort = Omit<PublicPort, "closed"> & { generates: boolean };

/** What `up` prints once it serves. Without a `front`, its workers serve a mesh that is elsewhere. */
export function readyBanner(
  models: readonly ServedModel[],
  front?: FrontPort,
  onDemand: readonly string[] = [],
): string {
  const parts = [...models.map(describeModel), ...onDemand.map((name) => `${name} on demand`)];
  const summary = new Intl.ListFormat("en-GB").format(parts) || "no model of its own";
  const sample = models.find(({ card }) => generates(card)) ?? models[0];
  const lines = [
    `Stator is ready: ${summary}${front ? ` at ${front.publicUrl}` : ""}`,
    ...(front?.generates && sample ? sampleCommands(sample.card, front) : []),
    ...(front?.generates && !sample && onDemand.length > 0
      ? [`  curl ${front.publicUrl}/v1/models${keyHeader(front)}`]
      : []),
    "Ctrl-C stops it.",
  ];
  return lines.map((line) => `\n${printable(line)}\n`).join("");
}

function describeModel({ card, workers }: ServedModel): string {
  return `${card.name} on ${workers} ${card.engine === "sim" ? "simulated " : ""}worker${workers === 1 ? "" : "s"}`;
}

function keyHeader({ needsKey }: FrontPort): string {
  return needsKey ? ' -H "Authorization: Bearer $STATOR_API_KEY"' : "";
}

/** A curl and a grpcurl command that work as pasted. */
function sampleCommands(card: ModelCard, front: FrontPort): string[] {
  const url = front.publicUrl;
  const key = keyHeader(front);
  if (takesKind(card, ModelKind.TRANSCRIPTION))
    return [`  curl ${url}/v1/audio/transcriptions${key} -F file=@speech.wav`];
  const { path, httpBody, method, message } = generates(card) ? sampleAnswer(card) : sampleRows(card);
  const plaintext = url.startsWith("https:") ? "" : " -plaintext";
  return [
    `  curl ${url}${path}${key} -H 'Content-Type: application/json' -d ${shellJson(httpBody)}`,
    `  grpcurl${plaintext}${key} -d ${shellJson(message)} ${front.publicAddress} stator.v1.${method}`,
  ];
}

function sampleAnswer({ name: model, kinds }: ModelCard): Sample {
  const isChat = kinds.includes(ModelKind.CHAT);
  const messages = [{ role: "user", content: QUESTION }];
  const text = "The capital of France is";
  const limits = { max_tokens: 200 };
  const httpBody = { model, ...(isChat ? { messages } : { prompt: text }), ...limits, temperature: 0 };
  const start = { model, ...(isChat ? { chat: { messages } } : { text }), ...limits, sampling: { temperature: 0 } };
  const path = isChat ? "/v1/chat/completions" : "/v1/completions";
  return { path, httpBody, method: "GenerateService/Generate", message: { start } };
}

function sampleRows(card: ModelCard): Sample {
  const { name: model } = card;
  if (takesKind(card, ModelKind.EMBEDDINGS)) {
    const [httpBody, message] = [
      { model, input: QUESTION },
      { model, texts: [QUESTION] },
    ];
    return { path: "/v1/embeddings", httpBody, method: "EmbedService/Embed", message };
  }
  const message = { model, query: QUESTION, documents: ["Bread is made of flour.", "Paris is the capital of France."] };
  return { path: "/v1/rerank", httpBody: message, method: "EmbedService/Rerank", message };
}

/** JSON has its own escape for the one character that would end the shell's quotes. */
function shellJson(value: object): string {
  return `'${JSON.stringify(value).replaceAll("'", "\\u0027")}'`;
}
