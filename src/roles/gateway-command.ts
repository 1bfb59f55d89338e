import {
  count,
  environmentWithout,
  inGroup,
  option,
  toFlags,
  toSecretVariables,
  type Values,
} from "../cli/options/option-spec.js";
import { hasPort, parseAddress } from "../common/address.js";
import { invalid } from "../common/stator-error.js";
import type { Mesh } from "../mesh/mesh.js";
import { FirstProcess } from "../supervisor/gateway/first-process.js";
import { FurtherProcess } from "../supervisor/gateway/further-process.js";
import { Supervisor, supervised } from "../supervisor/supervisor.js";
import { GATEWAY_COMMAND_OPTIONS, openGateway } from "./gateway.js";
import { runUntilDrained, superviseServer, withMesh } from "./server-setup.js";

/** Those of `stator gateway`, which alone can have several processes. */
export const GATEWAY_PROCESS_OPTIONS = {
  ...GATEWAY_COMMAND_OPTIONS,
  ...inGroup("routing", {
    processes: option(count(1, 256).default(1), "count", "how many processes, and so cores, serve the public port"),
  }),
};
type ProcessValues = Values<typeof GATEWAY_PROCESS_OPTIONS>;

export function runGateway(values: ProcessValues): Promise<void> {
  return withMesh("gateway", values, async (mesh) => {
    if (values.processes > 1) return runFirstProcess(mesh, values);
    const further = FurtherProcess.find();
    const gateway = await openGateway(
      mesh,
      values,
      [],
      further && { siblings: further.siblings, firstId: further.firstId },
    );
    further?.accept(gateway.accept, gateway.service.draining);
    await runUntilDrained(mesh, gateway);
  });
}

async function runFirstProcess(mesh: Mesh, values: ProcessValues): Promise<void> {
  if (values.advertise && hasPort(values.advertise))
    throw invalid("--advertise", "must have no port with --processes, as each has its own mesh port", values.advertise);
  const first = new FirstProcess();
  const supervisor = new Supervisor(environmentWithout(GATEWAY_PROCESS_OPTIONS), mesh.logger);
  const { siblings, handOver } = first;
  const gateway = await openGateway(mesh, values, [], { siblings, handOver, onDrain: (ms) => supervisor.stop(ms) });
  const { service } = gateway;
  const hasRegistry = values.consul ?? values.join ?? process.env.CONSUL_HTTP_ADDR;
  const own = { port: parseAddress(gateway.publicAddress, "--port").port, meshPort: 0, metricsPort: undefined };
  const theirs = { ...values, ...own, ...(!hasRegistry && { join: service.address }) };
  superviseServer(mesh, gateway);
  try {
    const args = ["gateway", ...toFlags(GATEWAY_COMMAND_OPTIONS, theirs)];
    const variables = toSecretVariables(GATEWAY_COMMAND_OPTIONS, theirs);
    await first.start(supervisor, {
      count: values.processes - 1,
      args,
      variables,
      gatewayId: service.id,
      accept: gateway.accept,
    });
    await supervised.tell({ kind: "started" });
  } catch (error) {
    await service.drain(0);
    throw error;
  }
  await gateway.closed;
}
