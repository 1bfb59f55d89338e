import type { OptionSpecs, Settings } from "../cli/options/option-spec.js";

/** Two ways to say one thing. The strongest source that gives either decides both. */
const RIVALS = [
  ["consul", "join"],
  ["kvCacheTokens", "kvCacheMemory"],
];

/** Other programs' variables. They yield to Stator's own, and like those they win over a file. */
export function foreignSettings({ CONSUL_HTTP_ADDR: consul, DYN_NAMESPACE: namespace }: NodeJS.ProcessEnv): Settings {
  return { ...(consul && { consul }), ...(namespace && { namespace }) };
}

/** Takes each of `specs` from the first of `sources` that gives it. */
export function mergeSettings(specs: OptionSpecs, sources: readonly Settings[]): Settings {
  const entries = Object.keys(specs).flatMap((name) => {
    const names = RIVALS.find((pair) => pair.includes(name)) ?? [name];
    const value = sources.find((source) => names.some((each) => source[each] !== undefined))?.[name];
    return value === undefined ? [] : [[name, value]];
  });
  return Object.fromEntries(entries);
}
