import type { OptionSpecs, Settings } from "../cli/options/option-spec.js";

/** Two ways to say one thing. The strongest source that gives either decides both. */
const ALTERNATIVES = [
  ["consul", "join"],
  ["kvCacheTokens", "kvCacheMemory"],
];

/** Other programs' variables. Stator's own variables win over these, and these win over a mesh file. */
export function foreignSettings({ CONSUL_HTTP_ADDR: consul, DYN_NAMESPACE: namespace }: NodeJS.ProcessEnv): Settings {
  return { ...(consul && { consul }), ...(namespace && { namespace }) };
}

/** Takes each of `specs` from the first of `sources` that gives it. */
export function mergeSettings(specs: OptionSpecs, sources: readonly Settings[]): Settings {
  const entries = Object.keys(specs).flatMap((name) => {
    const names = ALTERNATIVES.find((pair) => pair.includes(name)) ?? [name];
    const value = sources.find((source) => names.some((each) => source[each] !== undefined))?.[name];
    return value === undefined ? [] : [[name, value]];
  });
  return Object.fromEntries(entries);
}
