import { parseAddress } from "../../common/address.js";
import { Code, messageOf, quote, StatorError } from "../../common/stator-error.js";
import { drainInstance } from "../../mesh/drain-instance.js";
import type { Mesh } from "../../mesh/mesh.js";
import { asOperator, MESH_SOURCE_OPTIONS, type MeshSource, readMesh } from "../../roles/operator.js";
import { option, seconds, type Values } from "../options/option-spec.js";

type Drainable = Parameters<typeof drainInstance>[0];

export const DRAIN_OPTIONS = {
  ...MESH_SOURCE_OPTIONS,
  timeout: option(
    seconds.optional(),
    "seconds",
    "how long running requests may take (default: the instance's --drain-timeout)",
  ),
};

/** `target` is an instance's id, its mesh port as HOST:PORT, or a model's name. Returns once all that it names has stopped. */
export async function runDrain(values: Values<typeof DRAIN_OPTIONS>, target: string): Promise<void> {
  const instances = await locate(target, values);
  const drain = async (instance: Drainable, { security }: Mesh): Promise<void> => {
    const name = instance.id ?? instance.address;
    const announce = (running: number): void =>
      void process.stdout.write(`Draining ${name}, with ${running} running\n`);
    await drainInstance(instance, security.client, values.timeout && values.timeout * 1000, announce).catch((cause) => {
      throw new StatorError(Code.Unavailable, `cannot drain ${name}: ${messageOf(cause)}`, { cause });
    });
    process.stdout.write(`${name} has stopped\n`);
  };
  const results = await asOperator(values, (mesh) => Promise.allSettled(instances.map((each) => drain(each, mesh))));
  for (const result of results) if (result.status === "rejected") throw result.reason;
}

async function locate(target: string, source: MeshSource): Promise<Drainable[]> {
  // A model's name may have a colon too, as qwen3:8b has.
  if (/:\d*$/.test(target)) {
    parseAddress(target, "the instance");
    return [{ address: target }];
  }
  const { instances, gateways } = await readMesh(source);
  const all = [...gateways, ...instances, ...instances.flatMap(({ ranks }) => ranks ?? [])];
  const found = all.find(({ id }) => id === target);
  if (found) return [found];
  const running = instances.filter(({ state }) => state !== "unreachable" && state !== "failed");
  // A processor or an encoder costs little, and the model's next worker needs it.
  const workers = running.filter(({ model, role }) => model === target && role !== "processor" && role !== "encoder");
  if (workers.length > 0) return workers;
  const models = [...new Set(running.flatMap(({ model }) => model ?? []))].map(quote).join(", ");
  throw new StatorError(
    Code.NotFound,
    `there is no instance ${quote(target)}; the instances are ${all.map(({ id }) => id).join(", ") || "none"}${models && `, and the loaded models are ${models}`}`,
  );
}
