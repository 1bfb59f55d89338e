import { once } from "node:events";
import { createServer } from "node:http";
import { buffer } from "node:stream/consumers";
import { BinaryReader, WireType } from "@bufbuild/protobuf/wire";

/** The values of one length-delimited field of a message. */
function fieldsOf(message: Uint8Array, number: number): Buffer[] {
  const reader = new BinaryReader(message);
  const values = [];
  while (reader.pos < reader.len) {
    const [field, type] = reader.tag();
    if (field === number && type === WireType.LengthDelimited) values.push(Buffer.from(reader.bytes()));
    else reader.skip(type);
  }
  return values;
}

const textAt = (message, number, encoding: BufferEncoding = "utf8") => fieldsOf(message, number)[0]?.toString(encoding);
const stringAttributes = (pairs: Buffer[]) =>
  Object.fromEntries(pairs.map((pair) => [textAt(pair, 1), textAt(fieldsOf(pair, 2)[0], 1)]));

/** The field numbers are those of OpenTelemetry's trace.proto. */
function spansIn(request: Buffer) {
  return fieldsOf(request, 1).flatMap((ofResource) => {
    const service = stringAttributes(fieldsOf(fieldsOf(ofResource, 1)[0], 1))["service.name"];
    const spans = fieldsOf(ofResource, 2).flatMap((ofScope) => fieldsOf(ofScope, 2));
    return spans.map((span) => ({
      service,
      traceId: textAt(span, 1, "hex"),
      id: textAt(span, 2, "hex"),
      parentId: textAt(span, 4, "hex"),
      name: textAt(span, 5),
      attributes: stringAttributes(fieldsOf(span, 9)),
      failure: fieldsOf(span, 15).map((status) => textAt(status, 2))[0],
    }));
  });
}

export async function startCollector() {
  const received: Buffer[] = [];
  const server = createServer(async (request, response) => {
    if (request.url === "/v1/traces") received.push(await buffer(request));
    response.end();
  });
  await once(server.listen(0, "127.0.0.1"), "listening");
  return {
    url: `http://127.0.0.1:${server.address().port}`,
    received,
    spans: () => received.flatMap(spansIn),
    close: () => server.close().closeAllConnections(),
  };
}
