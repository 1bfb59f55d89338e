// Preloaded into a server that runs with --expose-gc. Resident memory alone cannot tell a leak from late collection.
import { createServer } from "node:http";
import { isMainThread } from "node:worker_threads";

if (isMainThread) {
  const port = Number(new URL(import.meta.url).searchParams.get("port"));
  createServer((_request, response) => {
    globalThis.gc();
    const { heapUsed, external } = process.memoryUsage();
    response.end(String((heapUsed + external) / 2 ** 20));
  })
    .listen(port, "127.0.0.1")
    .unref();
}
