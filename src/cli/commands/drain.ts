import { parseAddress } from "../../common/address.js";
import { Code, messageOf, quote, StatorError } from "../../common/stator-error.js";
import { drainInstance } from "../../mesh/drain-instance.js";
import { asOperator, MESH_SOURCE_OPTIONS, type MeshSource, readMesh } from "../../roles/operator.js";
import { option, seconds, type Values } from "../options/option-spec.js";

export const DRAIN_OPTIONS = {
  ...MESH_SOURCE_OPTIONS,
  timeout: option(
    seconds.optional(),
    "seconds",
    "how long running requests may take (default: the instance's --drain-timeout)",
  ),
};

/** `target` is an instance's id, or its mesh port as HOST:PORT. Returns once the instance has stopped. */
export async function runDrain(values: Values<typeof DRAIN_OPTIONS>, target: string): Promise<void> {
  const instance = await locate(target, values);
  const announce = (running: number): void =>
    void process.stdout.write(`Draining ${target}, with ${running} running\n`);
  await asOperator(values, ({ security }) =>
    drainInstance(instance, security.client, values.timeout && values.timeout * 1000, announce).catch((cause) => {
      throw new StatorError(Code.Unavailable, `cannot drain ${target}: ${messageOf(cause)}`, { cause });
    }),
  );
  process.stdout.write(`${target} has stopped\n`);
}

async function locate(
  target: string,
  source: MeshSource,
): Promise<{ address: string; id?: string; endpoint?: string }> {
  if (target.includes(":")) {
    parseAddress(target, "the instance");
    return { address: target };
  }
  const { instances, gateways } = await readMesh(source);
  const all = [...gateways, ...instances, ...instances.flatMap(({ ranks }) => ranks ?? [])];
  const found = all.find(({ id }) => id === target);
  if (found) return found;
  throw new StatorError(
    Code.NotFound,
    `there is no instance ${quote(target)}; the instances are ${all.map(({ id }) => id).join(", ") || "none"}`,
  );
}
