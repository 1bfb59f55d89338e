export function postJson(url: string, body: unknown, init: RequestInit = {}) {
  return fetch(url, { method: "POST", body: JSON.stringify(body), ...init });
}

/** The data of each server-sent event, parsed, until [DONE]. */
export async function* events(response: Response) {
  let pending = "";
  for await (const text of response.body.pipeThrough(new TextDecoderStream())) {
    const blocks = (pending + text).split("\n\n");
    pending = blocks.pop();
    for (const block of blocks) if (block !== "data: [DONE]") yield JSON.parse(block.replace(/^data: /, ""));
  }
}

export async function collect<T>(items: AsyncIterable<T>): Promise<T[]> {
  const all: T[] = [];
  for await (const item of items) all.push(item);
  return all;
}

/** Joins a Generate answer. `onOutput` sees each output and how many tokens there are with it. */
export async function readAnswer(outputs, onOutput = (_output, _count: number): unknown => undefined) {
  const answer = { text: "", tokens: [] as number[], workers: [] as string[], finish: undefined };
  for await (const output of outputs) {
    answer.text += output.text;
    answer.tokens.push(...output.tokenIds);
    if (output.route) answer.workers.push(output.route.workerId);
    answer.finish = output.finish;
    await onOutput(output, answer.tokens.length);
  }
  return answer;
}

export const textInput = (value: string) => ({ case: "text" as const, value });
export const tokenInput = (ids: number[]) => ({ case: "tokens" as const, value: { ids } });
export const chatInput = (content: string) => ({
  case: "chat" as const,
  value: { messages: [{ role: "user", content }] },
});
