import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { EmbedService } from "../../gen/stator/v1/embed_pb.js";
import type { Peer } from "../../mesh/peer.js";
import { inputsOf, isRerank, type RowsRequest, widthOf } from "../../request/embed-rules.js";
import { checkFinite, type Rows, readScores, readVectors } from "../../rpc/embed/rows.js";
import { ConnectionLost } from "../../rpc/generate/client.js";
import { isBrokenConnection } from "../../rpc/grpc-channel.js";
import { traceHeaders } from "../../rpc/trace-header.js";

/** How a worker's refusal begins. See embed.proto. */
const FIELD_AT_FAULT = /^(?:(texts|tokens|documents)\[(\d+)\][\w.[\]]*|query|prompt_name|max_tokens\w*)(?=[ :])/;

/** Has one worker compute the inputs at `indexes`. Its errors name inputs by their places in `whole`. */
export async function callForPart(
  worker: Peer,
  whole: RowsRequest,
  indexes: readonly number[],
  { signal, traceparent = "" }: { signal: AbortSignal; traceparent?: string },
): Promise<Rows> {
  const part = partOf(whole, indexes);
  const width = widthOf(part, worker.instance.card!);
  const client = worker.channel.client(EmbedService);
  const options = { signal, headers: traceHeaders(traceparent) };
  const calling = isRerank(part) ? client.rerank(part, options) : client.embed(part, options);
  const response = await calling.catch((cause) => {
    const error = StatorError.from(cause, Code.Unavailable);
    throw isBrokenConnection(error) ? new ConnectionLost(worker.name, error) : renumbered(error, indexes);
  });
  const { count } = inputsOf(part);
  const values = "results" in response ? readScores(response, count) : readVectors(response, count, width);
  if (!values) {
    const wanted = isRerank(part) ? "a score" : `${width} numbers`;
    throw new StatorError(Code.Internal, `${worker.name} did not give ${wanted} for each of ${count} inputs`);
  }
  checkFinite(values, worker.name);
  return { values, width, promptTokens: response.promptTokens, routes: [] };
}

function partOf(whole: RowsRequest, indexes: readonly number[]): RowsRequest {
  const pick = <Input>(inputs: Input[]): Input[] => (inputs.length > 0 ? indexes.map((index) => inputs[index]!) : []);
  if (isRerank(whole)) return { ...whole, documents: pick(whole.documents), topN: 0, workerId: "" };
  const inputs = { texts: pick(whole.texts), tokens: pick(whole.tokens) };
  return { ...whole, ...inputs, dimensions: 0, normalize: false, packed: true, workerId: "" };
}

function renumbered(error: StatorError, indexes: readonly number[]): StatorError {
  const [path, list, index] = (error.code === Code.InvalidArgument && FIELD_AT_FAULT.exec(error.message)) || [];
  if (!path) return error;
  const field = list ? path.replace(/\d+/, String(indexes[Number(index)] ?? index)) : path;
  const message = field + messageOf(error).slice(path.length);
  return new StatorError(error.code, message, { field, reason: error.reason, cause: error });
}
