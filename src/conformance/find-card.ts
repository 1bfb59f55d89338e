import { Notifier } from "../common/notifier.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import type { Registry } from "../discovery/registry.js";
import type { ModelCard } from "../gen/stator/v1/model_card_pb.js";
import type { Instance } from "../gen/stator/v1/register_pb.js";

const TIMEOUT_MS = 5000;

/** The card of the worker or rank that is listed at `address`. It waits a little for one that is just joining. */
export async function findCard(registry: Registry, namespace: string, address: string): Promise<ModelCard> {
  let listed: Instance[] | undefined;
  const changes = new Notifier();
  const stopWatching = registry.watch(namespace, (instances) => {
    // A record that has lapsed may be that of an earlier owner of the port.
    listed = instances.filter(({ card, unconfirmed }) => card && !unconfirmed);
    changes.notify();
  });
  const find = (): ModelCard | undefined => listed?.find((instance) => addressesOf(instance).includes(address))?.card;
  await changes.until(() => find() !== undefined, { timeoutMs: TIMEOUT_MS });
  stopWatching();
  const card = find();
  if (card) return card;
  if (!listed) throw new StatorError(Code.Unavailable, `the registry did not answer within ${TIMEOUT_MS} ms`);
  const known = listed.flatMap(addressesOf).join(", ") || "none";
  throw new StatorError(Code.NotFound, `no worker is listed at ${quote(address)}; the addresses are ${known}`);
}

function addressesOf({ address, dataParallel }: Instance): string[] {
  return [address, ...(dataParallel?.ranks ?? []).map((rank) => rank.address)];
}
