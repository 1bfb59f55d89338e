import { UsageService } from "../../gen/stator/v1/usage_pb.js";
import { sendJson } from "../../http/json.js";
import type { HttpRoutes } from "../../http/types.js";
import { type Caller, PUBLIC_CALLER } from "../../rpc/admission.js";
import { bind, type ServiceBinding } from "../../rpc/service-binding.js";
import type { UsageReport } from "./mesh-usage.js";
import { snakeCase, USAGE_COUNTS } from "./usage-ledger.js";

type ReadUsage = (caller: Caller) => UsageReport | Promise<UsageReport>;

export function usageBinding(read: ReadUsage): ServiceBinding {
  return bind(UsageService, {
    async getUsage(_, call) {
      const { usage, ...sources } = await read(call.values.get(PUBLIC_CALLER));
      const rows = usage.map(({ keyName, model, ...counts }) => ({
        keyName,
        model,
        ...Object.fromEntries(USAGE_COUNTS.map((name) => [name, BigInt(counts[name])])),
      }));
      return { usage: rows, ...sources };
    },
  });
}

export function usageRoutes(read: ReadUsage): HttpRoutes {
  return {
    "/v1/usage": {
      method: "GET",
      async serve(_, response, { caller }) {
        const { usage, gateways, missingGateways } = await read(caller);
        const data = usage.map((row) =>
          Object.fromEntries(Object.entries(row).map(([name, value]) => [snakeCase(name), value])),
        );
        const body = { object: "list", data, gateways, missing_gateways: missingGateways };
        sendJson(response, 200, body, { "cache-control": "no-store" });
      },
    },
  };
}
