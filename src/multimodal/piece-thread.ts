// The entry point of the thread that runs a media model. A run blocks its thread, so it must not share one with RPCs.
import { on } from "node:events";
import { parentPort, workerData } from "node:worker_threads";
import { messageOf } from "../common/stator-error.js";
import { openAudioRunner } from "./audio/audio-runner.js";
import type { Piece } from "./media.js";
import type { ThreadReply, ThreadSetup } from "./threaded-runner.js";
import { openVisionRunner } from "./vision/vision-runner.js";

const port = parentPort!;
const { converted, session } = workerData as ThreadSetup;
const reply = (message: ThreadReply): void => port.postMessage(message);

try {
  const runner = await (converted.sense === "vision"
    ? openVisionRunner(converted.model, session)
    : openAudioRunner(converted.model, session));
  reply({});
  for await (const [piece] of on(port, "message") as AsyncIterable<[Piece | null]>) {
    if (!piece) break;
    reply(
      await runner.run(piece).then(
        (result) => ({ result }),
        (error) => ({ error: messageOf(error) }),
      ),
    );
  }
  await runner.close();
} catch (error) {
  reply({ error: messageOf(error) });
}
// The thread ends by running out of work, since terminating it during a run would abort the process.
port.close();
