import { existsSync } from "node:fs";
import { resolve } from "node:path";
import { fromJson, type JsonValue } from "@bufbuild/protobuf";
import { Code, StatorError } from "../../common/stator-error.js";
import { textTable } from "../../common/text-table.js";
import {
  type AdapterFailure,
  type AdapterStatus,
  ListAdaptersResponseSchema,
  LoadAdapterResponseSchema,
  UnloadAdapterResponseSchema,
} from "../../gen/stator/v1/adapter_pb.js";
import { printable } from "../../telemetry/logger.js";
import { fetchGatewayJson, GATEWAY_URL_OPTIONS, type GatewayUrlValues } from "../options/gateway-url.js";
import { option, text, type Values } from "../options/option-spec.js";

const ROUTE = "/v1/adapters";
const LENIENT = { ignoreUnknownFields: true };

export const LORA_COMMAND_OPTIONS = GATEWAY_URL_OPTIONS;
export const ADD_OPTIONS = {
  ...GATEWAY_URL_OPTIONS,
  base: option(text.optional(), "name", "the served name of the base model, where several generate"),
};

export async function runList(values: GatewayUrlValues): Promise<void> {
  print(fromJson(ListAdaptersResponseSchema, (await fetchGatewayJson(values, ROUTE)) as JsonValue, LENIENT).adapters);
}

export async function runAdd(values: Values<typeof ADD_OPTIONS>, [name, given]: string[]): Promise<void> {
  // Workers may run in another folder.
  const path = existsSync(given!) ? resolve(given!) : given;
  const reply = await fetchGatewayJson(values, ROUTE, { name, path, model: values.base });
  const { adapters, failures } = fromJson(LoadAdapterResponseSchema, reply as JsonValue, LENIENT);
  print(adapters);
  requireNone(failures);
}

export async function runRemove(values: GatewayUrlValues, [name]: string[]): Promise<void> {
  const reply = await fetchGatewayJson(values, `${ROUTE}/${encodeURIComponent(name!)}`, {}, "DELETE");
  requireNone(fromJson(UnloadAdapterResponseSchema, reply as JsonValue, LENIENT).failures);
  process.stdout.write(`${name} is no longer served\n`);
}

function print(adapters: readonly AdapterStatus[]): void {
  const rows = adapters.map(({ name, model, digest, workerIds }) => [name, model, digest, `${workerIds.length}`]);
  process.stdout.write(textTable([["NAME", "BASE", "DIGEST", "WORKERS"], ...rows.map((row) => row.map(printable))]));
}

function requireNone(failures: readonly AdapterFailure[]): void {
  if (failures.length === 0) return;
  const causes = failures.map(({ workerId, cause }) => `${workerId}: ${cause}`);
  throw new StatorError(Code.FailedPrecondition, `some workers did not make the change. ${causes.join("; ")}`);
}
