import { setMaxListeners } from "node:events";
import { withAbortScope } from "./abort.js";

/**
 * Does `work` for each item in order, with at most `width()` going at once. The first failure aborts the rest, and is
 * thrown once they have ended.
 */
export function runWindow<Item>(
  items: readonly Item[],
  width: () => number,
  signal: AbortSignal,
  work: (item: Item, signal: AbortSignal) => Promise<void>,
): Promise<void> {
  return withAbortScope(signal, async (scope) => {
    setMaxListeners(0, scope.signal);
    let [next, running] = [0, 0];
    await new Promise<void>((resolve) => {
      const fill = (): void => {
        while (!scope.signal.aborted && next < items.length && running < Math.max(width(), 1)) {
          running++;
          void work(items[next++]!, scope.signal)
            .catch((error) => scope.abort(error))
            .then(() => {
              running--;
              fill();
            });
        }
        if (running === 0) resolve();
      };
      fill();
    });
    scope.signal.throwIfAborted();
  });
}
