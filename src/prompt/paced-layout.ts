import { onAbort } from "../common/abort.js";
import { Mutex } from "../common/mutex.js";
import { pace } from "../common/pace.js";
import { Code, StatorError } from "../common/stator-error.js";
import { Thread } from "../common/thread.js";
import type { Chat } from "../gen/stator/v1/generate_pb.js";
import { TooManySteps } from "../jinja/jinja-interpreter.js";
import { type LaidOut, type LayoutJob, layOut } from "./chat-layout.js";
import type { ChatTemplate } from "./chat-template.js";
import type { LayoutMethods } from "./layout-thread.js";

/** What a chat may take of the event loop: in microseconds as estimated beforehand, and in its template's steps. */
const MAX_WORK_ON_LOOP = 30_000;
const MAX_STEPS_ON_LOOP = 100_000;
const MAX_THREAD_MEGABYTES = 192;

const turns = new Mutex();
let thread: Thread<LayoutMethods> | undefined;

/** Lays out an ordinary chat on the event loop. A long one goes to a thread, which is ended if its request is. */
export async function layOutPaced(job: LayoutJob, template: ChatTemplate, signal: AbortSignal): Promise<LaidOut> {
  const work = workOf(job.chat);
  if (work <= MAX_WORK_ON_LOOP) {
    await pace(work);
    signal.throwIfAborted();
    try {
      return layOut(job, template, { maxSteps: MAX_STEPS_ON_LOOP });
    } catch (error) {
      if (!((error as Error).cause instanceof TooManySteps)) throw error;
    }
  }
  return turns.run(signal, () => layOutOnThread(job, template, signal));
}

function workOf({ messages, tools, templateVariables }: Chat): number {
  let [items, jsonLength] = [messages.length + tools.length, templateVariables.length];
  for (const { parameters } of tools) jsonLength += parameters.length;
  for (const { toolCalls } of messages) {
    items += toolCalls.length;
    for (const call of toolCalls) jsonLength += call.arguments.length;
  }
  return 30 * items + jsonLength / 4;
}

async function layOutOnThread(job: LayoutJob, template: ChatTemplate, signal: AbortSignal): Promise<LaidOut> {
  const resourceLimits = { maxOldGenerationSizeMb: MAX_THREAD_MEGABYTES, maxYoungGenerationSizeMb: 16 };
  if (!thread || thread.hasEnded) thread = new Thread("prompt/layout-thread.js", { resourceLimits });
  const running = thread;
  const stopListening = onAbort(signal, () => {
    thread = undefined;
    void running.terminate();
  });
  running.ref();
  try {
    return await running.call("layOut", { job, source: template.source, specialTokens: template.specialTokens });
  } catch (cause) {
    signal.throwIfAborted();
    if ((cause as NodeJS.ErrnoException).code !== "ERR_WORKER_OUT_OF_MEMORY") throw cause;
    const message = `messages must take at most ${MAX_THREAD_MEGABYTES} MiB in the model's chat template, got more`;
    throw new StatorError(Code.InvalidArgument, message, { field: "messages", cause });
  } finally {
    stopListening();
    running.unref();
  }
}
