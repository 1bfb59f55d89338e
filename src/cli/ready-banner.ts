import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { printable } from "../telemetry/logger.js";

/** What `up` prints once it serves: commands that work as pasted. */
export function readyBanner({ name: model, kinds, engine }: ModelCard, workers: number, address: string): string {
  const isChat = kinds.includes(ModelKind.CHAT);
  const messages = [{ role: "user", content: "What is the capital of France?" }];
  const text = "The capital of France is";
  const limits = { max_tokens: 200 };
  const httpBody = { model, ...(isChat ? { messages } : { prompt: text }), ...limits, temperature: 0 };
  const start = { model, ...(isChat ? { chat: { messages } } : { text }), ...limits, sampling: { temperature: 0 } };
  const path = isChat ? "/v1/chat/completions" : "/v1/completions";
  const lines = [
    "",
    `Stator is ready: ${model} on ${workers} ${engine === "sim" ? "simulated " : ""}worker${workers === 1 ? "" : "s"} at http://${address}`,
    "",
    `  curl http://${address}${path} -H 'Content-Type: application/json' -d ${shellJson(httpBody)}`,
    "",
    `  grpcurl -plaintext -d ${shellJson({ start })} ${address} stator.v1.GenerateService/Generate`,
    "",
    "Ctrl-C stops it.",
  ];
  return `${lines.map(printable).join("\n")}\n`;
}

/** JSON has its own escape for the one character that would end the shell's quotes. */
function shellJson(value: object): string {
  return `'${JSON.stringify(value).replaceAll("'", "\\u0027")}'`;
}
