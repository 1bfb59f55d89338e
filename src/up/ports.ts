import { kebabCase, type Settings } from "../cli/options/option-spec.js";
import { isLoopback } from "../common/address.js";
import { Code, invalid, StatorError } from "../common/stator-error.js";
import { DISCOVER } from "../router/open-routing.js";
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
    // Only the first process may take the default mesh port, or a second gateway would clash with it.
    if (values !== replicas[0]?.values) values.meshPort ??= 0;
  }
}

export function sharePort({ values: a }: Replica, { values: b }: Replica): boolean {
  return PORT_OPTIONS.some((name) => a[name] && PORT_OPTIONS.some((other) => b[other] === a[name]));
}

/** With any of these, processes on other hosts take part, or the user has set up the mesh ports. */
const OUTWARD_OPTIONS = [
  ...["consul", "join", "remoteRouter", "advertise", "dataParallelAddress", "meshHost", "meshPort", "kvTransferPort"],
  ...["meshTls", "meshCert", "joinToken", "insecure"],
];

/** If `up` runs the whole mesh, --host opens only the public port, and the mesh ports stay on loopback. */
export function keepOwnMeshOnLoopback(replicas: readonly Replica[]): void {
  const isOutward = (value: unknown): boolean => Boolean(value) && value !== DISCOVER;
  if (replicas.some(({ values }) => OUTWARD_OPTIONS.some((name) => isOutward(values[name])))) return;
  for (const { values } of replicas) if (!isLoopback(values.host)) values.meshHost = "127.0.0.1";
}
