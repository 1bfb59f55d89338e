import { once } from "node:events";
import { createServer, type RequestListener } from "node:http";
import type { AddressInfo } from "node:net";
import { onTestFinished } from "vitest";

export interface LocalServer {
  url: string;
  port: number;
  connections: { made: number; open: number };
}

/** An HTTP server on loopback that lasts as long as the running test. */
export async function serve(handler: RequestListener): Promise<LocalServer> {
  const connections = { made: 0, open: 0 };
  const server = createServer(handler).on("connection", (socket) => {
    connections.made++;
    connections.open++;
    socket.on("close", () => connections.open--);
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  onTestFinished(() => server.close().closeAllConnections());
  const { port } = server.address() as AddressInfo;
  return { url: `http://127.0.0.1:${port}`, port, connections };
}
