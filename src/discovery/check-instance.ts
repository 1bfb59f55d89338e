import { clone, toBinary } from "@bufbuild/protobuf";
import { isWildcard, parseAddress } from "../common/address.js";
import { invalid } from "../common/stator-error.js";
import { type ModelCard, ModelInput, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { type Instance, InstanceSchema, Role } from "../gen/stator/v1/register_pb.js";
import { checkSampling } from "../request/sampling-rules.js";
import { formatEndpoint, parseEndpoint } from "./endpoint.js";

/** What fits in a Consul service's metadata, with room to spare. */
const MAX_RECORD_BYTES = 16 * 1024;
export const MAX_NAME_LENGTH = 256;
const MAX_BLOCK_SIZE = 65_536;
const MAX_DIMENSIONS = 65_536;

/** Refuses a record that clients could not use, and gives a copy with its defaults spelt out. */
export function checkInstance(record: Instance): Instance {
  const instance = clone(InstanceSchema, record);
  checkId(instance.id, "instance.id");
  instance.endpoint = formatEndpoint(parseEndpoint(instance.endpoint));
  checkAddress(instance.address, "instance.address");
  if (instance.metricsAddress) checkAddress(instance.metricsAddress, "instance.metrics_address");
  for (const { instanceId, address } of instance.dataParallel?.ranks ?? []) {
    checkId(instanceId, "ranks.instance_id");
    checkAddress(address, "ranks.address");
  }
  instance.role ||= Role.WORKER;
  if (instance.card) checkCard(instance.card, instance.failure === "");
  const size = toBinary(InstanceSchema, instance).length;
  if (size > MAX_RECORD_BYTES) throw invalid("instance", `must take at most ${MAX_RECORD_BYTES} bytes`, size);
  return instance;
}

function checkId(id: string, field: string): void {
  if (!/^[\w-]{1,64}$/.test(id)) throw invalid(field, "must be 1 to 64 letters, digits, hyphens or underscores", id);
}

function checkAddress(address: string, field: string): void {
  if (isWildcard(parseAddress(address, field).host)) throw invalid(field, "must be one that peers can dial", address);
}

function checkAdapters({ adapters, input, name: model }: ModelCard): void {
  if (adapters.length > 0 && input !== ModelInput.TOKENS)
    throw invalid("card.adapters", "must be empty for a worker that takes text", adapters[0]!.name);
  const names = new Set(["", model]);
  for (const { name, digest } of adapters) {
    if (names.has(name) || name.length > MAX_NAME_LENGTH)
      throw invalid("card.adapters.name", `must have 1 to ${MAX_NAME_LENGTH} characters, and be unique`, name);
    if (!/^[a-z\d]{1,64}$/i.test(digest))
      throw invalid("card.adapters.digest", "must be 1 to 64 letters and digits", digest);
    names.add(name);
  }
}

function checkCard(card: ModelCard, serves: boolean): void {
  if (card.name === "" || card.name.length > MAX_NAME_LENGTH) {
    throw invalid("card.name", `must have 1 to ${MAX_NAME_LENGTH} characters`, card.name);
  }
  card.input ||= ModelInput.TOKENS;
  if (card.blockSize > MAX_BLOCK_SIZE)
    throw invalid("card.block_size", `must be at most ${MAX_BLOCK_SIZE}`, card.blockSize);
  checkSampling(card.samplingDefaults);
  checkAdapters(card);
  if (
    serves &&
    card.kinds.includes(ModelKind.EMBEDDINGS) &&
    !(card.dimensions >= 1 && card.dimensions <= MAX_DIMENSIONS)
  )
    throw invalid("card.dimensions", `must be from 1 to ${MAX_DIMENSIONS} for a model that embeds`, card.dimensions);
  if (!serves || card.input !== ModelInput.TOKENS) return;
  const rule = "for a worker that takes tokens";
  if (card.contextLength < 2) throw invalid("card.context_length", `must be at least 2 ${rule}`, card.contextLength);
  if (!card.tokenizer?.source.value) throw invalid("card.tokenizer", `is required ${rule}`, undefined);
}
