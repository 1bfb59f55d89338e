import { kebabCase, type Settings } from "../cli/options/option-spec.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { about } from "./declaration.js";
import type { Replica } from "./replica.js";

const PORT_OPTIONS = ["port", "meshPort", "kvTransferPort", "metricsPort"];
const MAX_PORT = 65_535;

/** A flag reaches every service, and they cannot all have one port. They can all have 0, which is any. */
export function withoutPorts(settings: Settings): Settings {
  return Object.fromEntries(
    Object.entries(settings).filter(([name, value]) => !PORT_OPTIONS.includes(name) || value === 0),
  );
}

/** Replicas count up from their service's fixed port. Refuses a port that two processes would bind. */
export function assignPorts(replicas: readonly Replica[]): void {
  const holders = new Map<string, string>();
  for (const { service, index, values } of replicas) {
    for (const name of PORT_OPTIONS.filter((each) => values[each])) {
      const key = kebabCase(name);
      const port = Number(values[name]) + index;
      const address = `${values.host}:${port}`;
      about(service, () => {
        if (port > MAX_PORT)
          throw invalid(key, `must leave a port for each of ${service.replicas} replicas`, values[name]);
        if (!holders.has(address)) return;
        const message = `${key} ${port} is also ${holders.get(address)}; give another, or 0 for any`;
        throw new StatorError(Code.InvalidArgument, message);
      });
      holders.set(address, `the ${key} of ${service.name}`);
      values[name] = port;
    }
    // Or a second gateway would take the default, which is the front's.
    if (values !== replicas[0]?.values) values.meshPort ??= 0;
  }
}
