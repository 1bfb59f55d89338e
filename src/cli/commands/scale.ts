import type { DeclaredService } from "../../mesh/mesh-status.js";
import { MAX_REPLICAS } from "../../planner/scaler.js";
import { fetchGatewayJson, GATEWAY_URL_OPTIONS, type GatewayUrlValues } from "../options/gateway-url.js";
import { count, option, parseOption } from "../options/option-spec.js";

export const SCALE_OPTIONS = GATEWAY_URL_OPTIONS;

export async function runScale(values: GatewayUrlValues, name: string, given: string): Promise<void> {
  const replicas = parseOption(option(count(0, MAX_REPLICAS), "count", ""), given, "the count");
  const reply = await fetchGatewayJson(values, "/v1/mesh/scale", { service: name, replicas });
  const { service } = reply as { service: DeclaredService };
  const noun = service.replicas === 1 ? "replica" : "replicas";
  process.stdout.write(
    `${service.name} will have ${service.replicas} ${noun}. \`stator status\` shows those that are ready.\n`,
  );
}
