import { Code, StatorError } from "../../common/stator-error.js";
import { refusedKeyIn } from "../../mesh/gateway-client.js";
import { ConnectionLost, GenerateClient } from "../../rpc/generate/client.js";
import type { StartInit } from "../../rpc/generate/types.js";
import type { GrpcChannel } from "../../rpc/grpc-channel.js";
import type { Prompt } from "../workloads/workload.js";
import { addPiece, RequestFailure, type Target, type TimedResponse } from "./target.js";

/** All requests share one Generate stream, as they do inside the mesh. */
export function grpcSender(channel: GrpcChannel, url: string, model: string): Pick<Target, "send" | "close"> {
  let client = new GenerateClient(channel, url);
  const send: Target["send"] = async ({ prompt, maxTokens }, { ignoreEos, signal }) => {
    if (client.closed) client = new GenerateClient(channel, url);
    const start = { model, input: inputOf(prompt), maxTokens, ignoreEos, sampling: { temperature: 0 } };
    const answer: TimedResponse = { text: "", tokenIds: [], arrivals: [] };
    try {
      for await (const { text, tokenIds, route, finish } of client.generate(start, signal)) {
        answer.worker ??= route?.workerId;
        for (const id of tokenIds) answer.tokenIds.push(id);
        if (tokenIds.length > 0 || text !== "") addPiece(answer, text, performance.now());
        if (!finish?.usage) continue;
        const { promptTokens, completionTokens, cachedTokens } = finish.usage;
        answer.usage = { promptTokens, outputTokens: completionTokens, cachedTokens };
      }
    } catch (cause) {
      const error = refusedKeyIn(cause) ?? cause;
      if (!(error instanceof StatorError) || error instanceof ConnectionLost) throw error;
      throw new RequestFailure(`gRPC ${Code[error.code]}`, error.message);
    }
    if (answer.arrivals.length === 0) answer.arrivals.push(performance.now());
    return answer;
  };
  const close = async (): Promise<void> => {
    client.close();
    channel.close();
  };
  return { send, close };
}

function inputOf(prompt: Prompt): StartInit["input"] {
  if (prompt.format === "tokens") return { case: "tokens", value: { ids: prompt.ids } };
  if (prompt.format === "text") return { case: "text", value: prompt.text };
  return { case: "chat", value: { messages: prompt.messages } };
}
