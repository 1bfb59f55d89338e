import { isIP } from "node:net";
import ipaddr from "ipaddr.js";

/** A name other than localhost could stand for anything, so it does not count. */
export function isLoopback(host: string): boolean {
  return isIP(host) ? ipaddr.process(host).range() === "loopback" : host === "localhost";
}
