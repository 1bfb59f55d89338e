import { describe, expect, it } from "vitest";
import { isPublicAddress } from "../../../src/multimodal/fetch/public-address.js";

const NOT_PUBLIC = {
  private: ["10.0.0.1", "172.16.0.0", "172.31.255.255", "192.168.1.1", "fc00::1", "fd12::1", "fec0::1"],
  loopback: ["127.0.0.1", "127.255.255.254", "::1", "0:0:0:0:0:0:0:1"],
  "link-local": ["169.254.0.1", "fe80::1", "fe80::1%eth0"],
  unspecified: ["0.0.0.0", "0.1.2.3", "::"],
  "multicast and broadcast": ["224.0.0.1", "255.255.255.255", "ff02::1"],
  "carrier-grade NAT": ["100.64.0.0", "100.127.255.255"],
  reserved: ["192.0.0.8", "192.0.2.1", "198.18.0.1", "240.0.0.1", "2001:db8::1", "4000::1"],
  "IPv4 in IPv6": ["::ffff:127.0.0.1", "::ffff:a00:1", "::10.0.0.1", "::7f00:1", "::ffff:0:a00:1"],
  NAT64: ["64:ff9b::10.0.0.1", "64:ff9b::7f00:1", "64:ff9b:1::808:808"],
  tunnelled: ["2002:a00:1::", "2002:7f00:1::1", "2001:0:a00:1::1"],
  "oddly spelt": ["2130706433", "0x7f000001", "0177.0.0.1", "127.1", "010.0.0.1", "", "example.test"],
};

describe("isPublicAddress", () => {
  it.each(Object.entries(NOT_PUBLIC))("refuses %s addresses", (_, addresses) => {
    expect(addresses.filter(isPublicAddress)).toEqual([]);
  });

  it("accepts public addresses, also next to a private range or behind NAT64", () => {
    const addresses = ["8.8.8.8", "172.15.255.255", "172.32.0.0", "100.128.0.0", "2606:4700::1", "64:ff9b::808:808"];
    expect(addresses.filter(isPublicAddress)).toEqual(addresses);
  });
});
