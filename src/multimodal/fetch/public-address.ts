import ipaddr from "ipaddr.js";

/** No IPv6 address outside this block is routed on the internet. */
const GLOBAL_UNICAST = ipaddr.IPv6.parseCIDR("2000::/3");
/** On a network with only IPv6, every IPv4 host resolves to this prefix followed by its own address. */
const NAT64 = ipaddr.IPv6.parseCIDR("64:ff9b::/96");

/** Whether `text` is the IP address of a host on the public internet. Whatever is in doubt is not. */
export function isPublicAddress(text: string): boolean {
  if (ipaddr.IPv4.isValidFourPartDecimal(text)) return ipaddr.IPv4.parse(text).range() === "unicast";
  if (!ipaddr.IPv6.isValid(text)) return false;
  const address = ipaddr.IPv6.parse(text);
  if (address.match(NAT64)) return isPublicAddress(address.toByteArray().slice(-4).join("."));
  return address.match(GLOBAL_UNICAST) && address.range() === "unicast";
}
