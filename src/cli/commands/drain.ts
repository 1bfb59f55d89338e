import { z } from "zod";
import { pause } from "../../common/abort.js";
import { parseAddress } from "../../common/address.js";
import { Code, messageOf, quote, StatorError } from "../../common/stator-error.js";
import { ControlService } from "../../gen/stator/v1/control_pb.js";
import { GrpcChannel } from "../../rpc/grpc-channel.js";
import { option, type Values } from "../option-spec.js";
import { MESH_SOURCE_OPTIONS, type MeshSource, readMesh } from "../read-mesh.js";

export const DRAIN_OPTIONS = {
  ...MESH_SOURCE_OPTIONS,
  timeout: option(
    z.number().min(0).max(86_400).optional(),
    "seconds",
    "how long running requests may take (default: the instance's --drain-timeout)",
  ),
};

const CALL_TIMEOUT_MS = 5000;
const POLL_MS = 100;

/** `target` is an instance's id, or its mesh port as HOST:PORT. Returns once the instance has stopped. */
export async function runDrain(values: Values<typeof DRAIN_OPTIONS>, target: string): Promise<void> {
  const { address, id } = await locate(target, values);
  const channel = new GrpcChannel(address, id === undefined ? {} : { instanceId: id });
  const control = channel.client(ControlService);
  const call = { timeoutMs: CALL_TIMEOUT_MS };
  try {
    const timeoutMs = values.timeout === undefined ? undefined : Math.round(values.timeout * 1000);
    const { activeRequests } = await control.drain({ timeoutMs }, call).catch((cause) => {
      throw new StatorError(Code.Unavailable, `cannot drain ${target}: ${messageOf(cause)}`, { cause });
    });
    process.stdout.write(`Draining ${target}, with ${activeRequests} running\n`);
    while (await control.getStatus({}, call).then(({ draining }) => draining, falseIfClosed)) await pause(POLL_MS);
    process.stdout.write(`${target} has stopped\n`);
  } finally {
    channel.close();
  }
}

/** A closed port refuses at once. Silence says nothing, so it is an error and not a finished drain. */
function falseIfClosed(error: StatorError): boolean {
  if (error.code === Code.DeadlineExceeded) throw error;
  return false;
}

async function locate(target: string, source: MeshSource): Promise<{ address: string; id?: string }> {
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
