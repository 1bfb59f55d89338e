import { createInterface } from "node:readline";
import { z } from "zod";
import { Code, StatorError } from "../../common/stator-error.js";
import { GatewayClient } from "../../mesh/gateway-client.js";
import { createLogger, printable } from "../../telemetry/logger.js";
import { logUnexpected } from "../../telemetry/unexpected.js";
import { GATEWAY_URL_OPTIONS, gatewayOf } from "../options/gateway-url.js";
import { count, option, type Values } from "../options/option-spec.js";

export const CHAT_OPTIONS = {
  ...GATEWAY_URL_OPTIONS,
  model: option(z.string().optional(), "name", "the model to talk to, if several are served"),
  system: option(z.string().optional(), "text", "a system message"),
  temperature: option(z.number().min(0).max(2).optional(), "value", "0 is greedy (default: the model's)"),
  maxTokens: option(count(1, 2 ** 31).optional(), "count", "the most tokens in an answer"),
};
type ChatValues = Values<typeof CHAT_OPTIONS>;
type Message = { role: string; content: string };

const GATEWAY_WAIT_MS = 3000;

/** Answers `question` if there is one, and otherwise each line of the input, as one conversation. */
export async function runChat(values: ChatValues, question: string): Promise<void> {
  const { address, apiKey, tls } = gatewayOf(values);
  const client = new GatewayClient(address, { apiKey, tls, failoverTimeoutMs: GATEWAY_WAIT_MS });
  const messages: Message[] = values.system ? [{ role: "system", content: values.system }] : [];
  try {
    if (question) await takeTurn(client, messages, question, values);
    else await converse(client, messages, values);
  } finally {
    client.close();
  }
}

async function converse(client: GatewayClient, messages: Message[], values: ChatValues): Promise<void> {
  const interactive = process.stdin.isTTY;
  const input = createInterface({ input: process.stdin, output: interactive ? process.stdout : undefined });
  const opening = messages.length;
  let turn: AbortController | undefined;
  let open = true;
  input.on("SIGINT", () => (turn ? turn.abort() : input.close()));
  input.once("close", () => {
    open = false;
  });
  if (interactive) process.stdout.write("Ctrl-C stops an answer, /clear forgets the conversation, Ctrl-D leaves.\n");
  input.prompt();
  for await (const line of input) {
    turn = new AbortController();
    try {
      if (line.trim() === "/clear") messages.length = opening;
      else if (line.trim() !== "") await takeTurn(client, messages, line, values, turn.signal);
    } catch (cause) {
      if (!interactive) throw cause;
      logUnexpected(createLogger("chat", "error"), cause);
      const error = StatorError.from(cause);
      process.stderr.write(error.code === Code.Canceled ? "\n" : `error: ${printable(error.message)}\n`);
    }
    turn = undefined;
    if (open) input.prompt();
  }
}

/** The turn joins `messages` only if it ends well. */
async function takeTurn(
  client: GatewayClient,
  messages: Message[],
  content: string,
  { model, temperature, maxTokens }: ChatValues,
  signal?: AbortSignal,
): Promise<void> {
  const asked = { role: "user", content };
  const input = { case: "chat" as const, value: { messages: [...messages, asked] } };
  let answer = "";
  for await (const { text } of client.generate({ model, input, maxTokens, sampling: { temperature } }, { signal })) {
    answer += text;
    // A model's text must not drive the terminal.
    process.stdout.write(text.replace(/[^\n\t]+/g, printable));
  }
  process.stdout.write("\n");
  messages.push(asked, { role: "assistant", content: answer });
}
