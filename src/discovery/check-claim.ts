import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";
import { serviceNameOf } from "./endpoint.js";

/**
 * Refuses a record that speaks for another service than `caller`: by its endpoint, or by taking an id, its own or a
 * rank's, from one of the `listed`, which it would then replace.
 */
export function checkClaim(instance: Instance, caller: string, listed: readonly Instance[]): void {
  const deny = (what: string): never => {
    throw new StatorError(Code.PermissionDenied, `a certificate for ${caller} cannot register ${what}`);
  };
  const claimed = serviceNameOf(instance.endpoint);
  if (claimed !== caller) deny(`an instance of ${claimed}`);
  const ids = new Set([instance.id, ...(instance.dataParallel?.ranks ?? []).map(({ instanceId }) => instanceId)]);
  const owner = listed.find(({ id, endpoint }) => ids.has(id) && serviceNameOf(endpoint) !== caller);
  if (owner) deny(`the id ${quote(owner.id)}, which is another service's`);
}
