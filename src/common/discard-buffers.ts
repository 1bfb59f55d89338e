import { MessageChannel } from "node:worker_threads";

const { port1: drain } = new MessageChannel();
drain.close();

/** The memory behind these views that can be moved or freed. Small buffers come from a pool that Node shares. */
export function ownBuffers(views: readonly ArrayBufferView[]): ArrayBuffer[] {
  const buffers = new Set(views.map(({ buffer }) => buffer as ArrayBuffer));
  return [...buffers].filter(({ byteLength }) => byteLength > Buffer.poolSize);
}

/**
 * Frees large buffers now, by sending them to a closed port, and leaves their views empty. Left to the collector,
 * a stream of them costs a page fault for every page and a full collection every few dozen megabytes.
 */
export function discardBuffers(views: readonly ArrayBufferView[]): void {
  const buffers = ownBuffers(views);
  if (buffers.length > 0) drain.postMessage(null, buffers);
}
