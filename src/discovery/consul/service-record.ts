import { fromBinary, toBinary } from "@bufbuild/protobuf";
import { parseAddress } from "../../common/address.js";
import { type Instance, InstanceSchema, Role } from "../../gen/stator/v1/register_pb.js";
import { checkInstance } from "../check-instance.js";
import { parseEndpoint, serviceNameOf } from "../endpoint.js";

/**
 * docs/reference/operations/consul.md describes this format. A change that old readers would misread needs a new
 * number.
 */
const FORMAT = "1";
const MAX_META_VALUE_BYTES = 512;

export interface ServiceRecord {
  id: string;
  name: string;
  address: string;
  port: number;
  tags: string[];
  meta: Record<string, string>;
}

export function namespaceTag(namespace: string): string {
  return `stator-${namespace}`;
}

/** An instance as an ordinary Consul service. The tags and the first keys are for people; `stator_record_*` is the data. */
export function toServiceRecord(instance: Instance, relayId: string | undefined): ServiceRecord {
  const { namespace } = parseEndpoint(instance.endpoint);
  const { host, port } = parseAddress(instance.address, "instance.address");
  const role = (Role[instance.role] ?? "unknown").toLowerCase();
  const meta: Record<string, string> = { stator_format: FORMAT, stator_endpoint: instance.endpoint };
  // A character takes up to four bytes.
  if (instance.card) meta.stator_model = [...instance.card.name].slice(0, MAX_META_VALUE_BYTES / 4).join("");
  if (instance.metricsAddress) meta.stator_metrics = instance.metricsAddress;
  const data = Buffer.from(toBinary(InstanceSchema, instance)).toString("base64");
  for (let part = 0; part * MAX_META_VALUE_BYTES < data.length; part++) {
    meta[`stator_record_${part}`] = data.slice(part * MAX_META_VALUE_BYTES, (part + 1) * MAX_META_VALUE_BYTES);
  }
  return {
    id: relayId === undefined ? instance.id : `${instance.id}-via-${relayId}`,
    name: serviceNameOf(instance.endpoint),
    address: host,
    port,
    tags: [namespaceTag(namespace), role],
    meta,
  };
}

/** Throws on a record that is damaged or of another format. */
export function fromServiceMeta(meta: Record<string, string>): Instance {
  if (meta.stator_format !== FORMAT) {
    throw new Error(`its format is ${meta.stator_format ?? "missing"}, and this release reads format ${FORMAT}`);
  }
  let data = "";
  for (let part = 0; `stator_record_${part}` in meta; part++) data += meta[`stator_record_${part}`];
  return checkInstance(fromBinary(InstanceSchema, Buffer.from(data, "base64")));
}
