import { isIP, isIPv6 } from "node:net";
import { networkInterfaces } from "node:os";
import ipaddr from "ipaddr.js";
import { invalid } from "./stator-error.js";

export interface Address {
  host: string;
  port: number;
}

/** Parses "host:port" or "[v6]:port". `field` names the source in the error. */
export function parseAddress(text: string, field: string): Address {
  const match = /^(?:\[([0-9a-fA-F:.]+)\]|([\w.-]{1,253})):(\d{1,5})$/.exec(text);
  const port = Number(match?.[3]);
  if (!match || port < 1 || port > 65535) throw invalid(field, "must be HOST:PORT", text);
  return { host: (match[1] ?? match[2])!, port };
}

export function formatAddress({ host, port }: Address): string {
  return isIPv6(host) ? `[${host}]:${port}` : `${host}:${port}`;
}

export function isWildcard(host: string): boolean {
  return host === "0.0.0.0" || host === "::";
}

/** A name other than localhost could stand for anything, so it does not count. */
export function isLoopback(host: string): boolean {
  return isIP(host) ? ipaddr.process(host).range() === "loopback" : host === "localhost";
}

/** The address at which peers reach a server bound to `bound`. `advertise` is a host, or a host and a port. */
export function advertisedAddress(bound: Address, advertise: string | undefined): string {
  if (advertise === undefined) {
    return formatAddress({ host: isWildcard(bound.host) ? firstExternalHost() : bound.host, port: bound.port });
  }
  return formatAddress(parseHostOrAddress(advertise, bound.port, "advertise"));
}

export function hasPort(text: string): boolean {
  return !isIPv6(text) && /:\d+$/.test(text);
}

/** Parses "host" or "host:port". */
export function parseHostOrAddress(text: string, defaultPort: number, field: string): Address {
  return parseAddress(hasPort(text) ? text : formatAddress({ host: text, port: defaultPort }), field);
}

export function hostOf(advertise: string): string {
  return parseHostOrAddress(advertise, 1, "advertise").host;
}

function firstExternalHost(): string {
  const interfaces = Object.values(networkInterfaces()).flat();
  return interfaces.find((entry) => entry?.family === "IPv4" && !entry.internal)?.address ?? "127.0.0.1";
}
