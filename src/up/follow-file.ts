import { onAbort } from "../common/abort.js";
import { messageOf } from "../common/stator-error.js";
import { changesOf } from "../security/watched-files.js";
import type { Logger } from "../telemetry/logger.js";

/** Calls `reload` on SIGHUP, and whenever the file has changed, until `signal` aborts. Calls never overlap. */
export async function followFile(
  path: string,
  reload: (isForced: boolean) => Promise<boolean>,
  logger: Logger,
  signal: AbortSignal,
): Promise<void> {
  let running = Promise.resolve();
  /** The reload that waits for the running one. One more will do for any number of changes. */
  let next: { isForced: boolean } | undefined;
  const request = (isForced: boolean): void => {
    if (next) {
      next.isForced ||= isForced;
      return;
    }
    const own = { isForced };
    next = own;
    running = running.then(async () => {
      next = undefined;
      try {
        if (!signal.aborted && (await reload(own.isForced))) logger.info({}, `reloaded ${path}`);
      } catch (error) {
        logger.error({ cause: messageOf(error) }, `keeping the last good ${path}`);
      }
    });
  };
  const onHangUp = (): void => request(true);
  process.on("SIGHUP", onHangUp);
  onAbort(signal, () => process.off("SIGHUP", onHangUp));
  for await (const _ of changesOf([path], signal)) request(false);
}
