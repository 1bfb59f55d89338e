import { pause } from "../common/abort.js";
import { Code, type StatorError } from "../common/stator-error.js";
import { serviceNameOf } from "../discovery/endpoint.js";
import { ControlService } from "../gen/stator/v1/control_pb.js";
import { type ClientSecurity, GrpcChannel } from "../rpc/grpc-channel.js";

const CALL = { timeoutMs: 5000 };
const POLL_MS = 100;

/** Tells an instance to drain, and resolves once it has stopped. `onBegun` gets how many requests it had running. */
export async function drainInstance(
  { address, id, endpoint }: { address: string; id?: string; endpoint?: string },
  security: ClientSecurity,
  timeoutMs: number | undefined,
  onBegun?: (activeRequests: number) => void,
): Promise<void> {
  const services = endpoint ? [serviceNameOf(endpoint)] : undefined;
  const channel = new GrpcChannel(address, { security, services, instanceId: id });
  const control = channel.client(ControlService);
  try {
    const { activeRequests } = await control.drain({ timeoutMs: timeoutMs && Math.round(timeoutMs) }, CALL);
    onBegun?.(activeRequests);
    while (await control.getStatus({}, CALL).then(({ draining }) => draining, falseIfClosed)) await pause(POLL_MS);
  } finally {
    channel.close();
  }
}

/** A closed port refuses at once. Silence says nothing, so it is an error and not a finished drain. */
function falseIfClosed(error: StatorError): boolean {
  if (error.code === Code.DeadlineExceeded) throw error;
  return false;
}
