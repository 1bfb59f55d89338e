import { once } from "node:events";
import { type ClientHttp2Session, connect, constants } from "node:http2";
import { createConnection } from "node:net";
import type { DescMethod } from "@bufbuild/protobuf";
import { pause, settlesWithin } from "../common/abort.js";
import { parseAddress } from "../common/address.js";
import { messageOf, quote } from "../common/stator-error.js";
import { DEFAULT_PEER_TIMEOUT_MS } from "../rpc/grpc-channel.js";
import type { MeshClientSecurity } from "../rpc/grpc-security.js";
import { Breach } from "./verdict.js";

export const PING_INTERVAL_MS = DEFAULT_PEER_TIMEOUT_MS / 4;
const ACK_TIMEOUT_MS = DEFAULT_PEER_TIMEOUT_MS - PING_INTERVAL_MS;
/** With their defaults, a Go server hangs up after the fourth, and a Python server after the fifth. */
const MIN_PINGS = 8;
const SLICE_MS = 100;

/**
 * Pings as a gateway does, beside an idle call of `method`, until `enough` aborts. It speaks HTTP/2 itself, since
 * grpc-js would hide a GOAWAY by connecting again.
 */
export async function pingUntil(
  address: string,
  method: DescMethod,
  intervalMs: number,
  enough: AbortSignal,
  security?: MeshClientSecurity,
): Promise<void> {
  const bare = createConnection(parseAddress(address, "the worker's address"));
  const socket = (await security?.secure(bare)) ?? bare;
  const session = connect(`http://${address}`, { createConnection: () => socket });
  let acknowledged = 0;
  let fault: string | undefined;
  session.on("error", (error) => (fault ??= messageOf(error)));
  session.on("goaway", (code, _, data) => {
    fault ??= `a GOAWAY with ${data?.length ? quote(data.toString()) : `the code ${code}`}`;
  });
  const path = `/${method.parent.typeName}/${method.name}`;
  const headers = { ":method": "POST", ":path": path, "content-type": "application/grpc", te: "trailers" };
  const call = session.request({ ...headers, ...security?.headers }).on("error", () => {});
  try {
    while (acknowledged < MIN_PINGS || !enough.aborted) {
      await pause(intervalMs);
      const failure = fault ?? (await ping(session));
      if (failure)
        throw new Breach(
          `a ping every ${intervalMs} ms to be taken`,
          `${fault ?? failure} after ${acknowledged} pings`,
        );
      acknowledged++;
    }
  } finally {
    call.close(constants.NGHTTP2_CANCEL);
    session.destroy();
  }
}

/** Resolves to what went wrong, if anything did. */
async function ping(session: ClientHttp2Session): Promise<string | undefined> {
  const send = async (): Promise<undefined> => {
    if (session.connecting) await once(session, "connect");
    await new Promise((resolve, reject) => session.ping((error) => (error ? reject(error) : resolve(undefined))));
  };
  const outcome = send().catch(() => "a closed connection");
  // In slices, so that a stall of this process, as when it parses a tokenizer, does not count against the worker.
  for (let waited = 0; waited < ACK_TIMEOUT_MS; waited += SLICE_MS)
    if (await settlesWithin(outcome, SLICE_MS)) return outcome;
  return `no acknowledgement within ${ACK_TIMEOUT_MS} ms`;
}
