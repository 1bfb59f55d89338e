import { describe, expect, it } from "vitest";
import { fromServiceMeta, toServiceRecord } from "../../src/discovery/consul/service-record.js";
import { STORED_INSTANCE, STORED_RECORD } from "./support/format-1.js";
import { instanceIn } from "./support/instances.js";

describe("a format 1 record", () => {
  it("is still read", () => {
    expect(fromServiceMeta(STORED_RECORD.meta)).toMatchObject(STORED_INSTANCE);
  });

  it("is still written where earlier releases look for it", () => {
    expect(toServiceRecord(instanceIn("stored", "a", STORED_INSTANCE), undefined)).toMatchObject(STORED_RECORD);
  });

  it("may hold keys and fields that this release does not know", () => {
    const { stator_record_0, stator_record_1 } = STORED_RECORD.meta;
    const field100 = Buffer.from([0xa0, 0x06, 0x01]);
    const data = Buffer.concat([Buffer.from(stator_record_0 + stator_record_1, "base64"), field100]).toString("base64");
    const meta = { ...STORED_RECORD.meta, stator_record_1: data.slice(512), stator_rack: "7" };
    expect(fromServiceMeta(meta)).toMatchObject(STORED_INSTANCE);
  });
});
