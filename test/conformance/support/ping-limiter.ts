import { once } from "node:events";
import { connect, createServer } from "node:net";

const PREFACE_BYTES = 24;
const HEADER_BYTES = 9;
const PING = 6;
/** A GOAWAY frame with the code ENHANCE_YOUR_CALM. */
const GOAWAY = Buffer.concat([Buffer.from("000016070000000000000000010000000b", "hex"), Buffer.from("too_many_pings")]);

/** Stands before a server and hangs up at a connection's fourth ping, as Go's does and grpc-js cannot. */
export async function limitPings(address: string) {
  const server = createServer((client) => {
    const upstream = connect(Number(address.split(":")[1]), "127.0.0.1");
    client.pipe(upstream).pipe(client);
    for (const socket of [client, upstream]) socket.on("error", () => {});
    client.on("close", () => upstream.destroy());
    let received = Buffer.alloc(0);
    let offset = PREFACE_BYTES;
    let pings = 0;
    client.on("data", (data) => {
      received = Buffer.concat([received, data]);
      for (; offset + HEADER_BYTES <= received.length; offset += HEADER_BYTES + received.readUIntBE(offset, 3)) {
        if (received[offset + 3] !== PING || ++pings !== 4) continue;
        upstream.unpipe(client);
        client.end(GOAWAY);
      }
    });
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return { address: `127.0.0.1:${server.address().port}`, close: () => server.close() };
}
