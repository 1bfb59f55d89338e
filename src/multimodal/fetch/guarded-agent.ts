import { lookup } from "node:dns/promises";
import { isIP, type LookupFunction } from "node:net";
import { callbackify } from "node:util";
import { Agent, buildConnector } from "undici";
import { refusal } from "../media.js";
import type { Resolver } from "./fetch-policy.js";

export type AddressCheck = (address: string) => boolean;

const systemResolver: Resolver = async (hostname) =>
  (await lookup(hostname, { all: true })).map(({ address }) => address);

/**
 * An HTTP client that connects only to addresses that pass `mayDial`, and never through a proxy.
 *
 * The check sits inside the socket's own look-up, so a name cannot give one answer to the check and another to the
 * connection. `signal` ends connections that are still being made, which destroying the agent does not.
 */
export function guardedAgent(mayDial: AddressCheck, signal: AbortSignal, resolve: Resolver = systemResolver): Agent {
  const checkedLookup: LookupFunction = callbackify(async (hostname: string, _options: unknown) => {
    const addresses = await resolve(hostname);
    if (addresses.length === 0) throw Object.assign(new Error("The name has no address"), { code: "ENOTFOUND" });
    if (!addresses.every(mayDial)) throw notPublic(hostname);
    return addresses.map((address) => ({ address, family: isIP(address) }));
  });
  // With autoSelectFamily, the socket asks for all addresses and tries each in turn.
  const connect = buildConnector({ lookup: checkedLookup, autoSelectFamily: true, timeout: 0, signal });
  return new Agent({
    headersTimeout: 0,
    bodyTimeout: 0,
    connect(target, callback) {
      // A socket does not look up an IP literal.
      if (isIP(target.hostname) && !mayDial(target.hostname)) callback(notPublic(target.hostname), null);
      else connect(target, callback);
    },
  });
}

function notPublic(hostname: string): Error {
  return refusal(`The media host ${hostname} is not at a public address. --allow-private-media permits such hosts.`);
}
