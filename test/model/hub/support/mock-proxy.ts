import { createServer } from "node:http";
import { connect } from "node:net";
import { type Duplex, pipeline } from "node:stream";
import { listen } from "./loopback.js";

export interface MockProxy {
  url: string;
  tunnels: { target: string; authorization: string | undefined }[];
}

/** A CONNECT proxy to loopback ports. `misbehave` takes over each client in place of the tunnel. */
export async function startMockProxy(misbehave?: (client: Duplex) => void): Promise<MockProxy> {
  const tunnels: MockProxy["tunnels"] = [];
  const server = createServer().on("connect", (request, client: Duplex) => {
    tunnels.push({ target: request.url!, authorization: request.headers["proxy-authorization"] });
    client.on("error", () => client.destroy());
    if (misbehave) return misbehave(client);
    client.write("HTTP/1.1 200 OK\r\n\r\n");
    const upstream = connect(Number(request.url!.split(":")[1]), "127.0.0.1");
    pipeline(client, upstream, client, () => upstream.destroy());
  });
  return { url: await listen(server), tunnels };
}
