import { Mailbox } from "../../src/common/mailbox.js";
import { FinishReason, MediaKind } from "../../src/gen/stator/v1/generate_pb.js";
import { ModelInput } from "../../src/gen/stator/v1/model_card_pb.js";
import { textOf } from "../../src/request/chat-media.js";
import type { LocalMesh } from "../support/local-mesh.js";

export const FINISH = { finish: { reason: FinishReason.STOP } };

/** A gateway probes workers at moments of its own after a failure. */
export const isProbe = (requestId: string) => requestId.startsWith("probe.");

/** A worker that takes text and pictures, and answers with whatever the test posts to it. */
export async function scriptedChat(local: LocalMesh, name: string) {
  const calls: { texts: string[]; files: Buffer[]; signal: AbortSignal; outputs: Mailbox<object> }[] = [];
  let next: object[] | Error = [];
  const handler = async function* ({ requestId, input: { value } }, { signal }) {
    if (isProbe(requestId)) return yield FINISH;
    const parts = value.messages.flatMap((message) => message.parts.map(({ part }) => part));
    const files = parts
      .filter((part) => part.case === "media")
      .map((part) => Buffer.from(part.value.source.value.split(",")[1], "base64"));
    const outputs = new Mailbox<object>();
    calls.push({ texts: value.messages.map(textOf), files, signal, outputs });
    signal.addEventListener("abort", () => outputs.close());
    if (next instanceof Error) throw next;
    for (const output of next) outputs.push(output);
    for await (const output of outputs) {
      yield output;
      if (output === FINISH) return;
    }
  };
  const service = await local.custom(handler, { name, input: ModelInput.TEXT, media: [MediaKind.IMAGE] });
  /** Every later answer begins so. Without FINISH it then waits. */
  const answerWith = (outputs: object[] | Error) => {
    next = outputs;
  };
  return { service, calls, answerWith };
}
