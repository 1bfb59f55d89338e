import { Refusal } from "./api.js";

export interface ChatChunk {
  choices?: { delta: { content?: string; reasoning_content?: string }; finish_reason: string | null }[];
  usage?: { prompt_tokens: number; completion_tokens: number; prompt_tokens_details: { cached_tokens: number } } | null;
  error?: { message: string };
}

/** Reads the gateway's own events, each of which is one `data:` line. Throws unless the stream ends well. */
export async function* chatChunks(response: Response): AsyncGenerator<ChatChunk> {
  const reader = response.body!.pipeThrough(new TextDecoderStream()).getReader();
  let partial = "";
  let complete = false;
  for (let read = await reader.read(); !read.done; read = await reader.read()) {
    const lines = (partial + read.value).split("\n");
    partial = lines.pop()!;
    for (const line of lines) {
      if (line === "data: [DONE]") complete = true;
      else if (line.startsWith("data: ")) {
        const chunk: ChatChunk = JSON.parse(line.slice("data: ".length));
        if (chunk.error) throw new Refusal(response.status, chunk.error.message);
        yield chunk;
      }
    }
  }
  if (!complete) throw new Refusal(response.status, "the answer was cut off");
}
