import { ADDRESS_NAMES, checkEngineOptions, checkUrls } from "../cli/options/engine-options.js";
import { kebabCase } from "../cli/options/option-spec.js";
import { splitList } from "../common/comma-list.js";
import { invalid } from "../common/stator-error.js";
import { about } from "./declaration.js";
import type { Replica } from "./replica.js";
import { ROLES } from "./roles.js";

/** Deals a list of engines' addresses to the workers that share it, in order, one each. */
export function dealEngineAddresses(replicas: readonly Replica[]): void {
  const workers = replicas.filter(({ service }) => ROLES[service.role].command === "worker");
  for (const name of ADDRESS_NAMES) {
    const lists = workers.map(({ values }) => values[name]);
    for (const list of new Set(lists)) {
      if (list === undefined) continue;
      const sharers = workers.filter((_, index) => lists[index] === list);
      const addresses = splitList(list);
      about(sharers[0]!.service, () => {
        if (name === "engineUrl") checkUrls(list);
        if (addresses.length === sharers.length) return;
        throw invalid(`--${kebabCase(name)}`, `must have an address for each of ${sharers.length} workers`, list);
      });
      for (const [index, { values }] of sharers.entries()) values[name] = addresses[index];
    }
  }
  for (const { service, values } of workers) about(service, () => checkEngineOptions(values));
}
