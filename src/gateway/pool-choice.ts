import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import type { Peer } from "../mesh/peer.js";
import { mediaKindsIn, mediaName, mediaOf } from "../request/chat-media.js";
import { isGenerating, takesKind, wrongKind } from "../request/model-kinds.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import { canServe, noSuchWorker, type Requirements, servesName } from "../router/requirements.js";
import { sharedCard } from "../router/shared-card.js";
import type { Placement, WorkerPool } from "../router/worker-pool.js";
import type { Caller } from "../rpc/admission.js";
import type { RouteInit } from "../rpc/embed/rows.js";

/** How long a new request waits for a listed worker to become reachable. */
export const CONNECT_WAIT_MS = 5000;

/** What is known of a request's requirements before its prompt is made. */
export function requirementsOf(start: Start): Requirements {
  const { model, input, resume, workerId } = start;
  const kind = input.case === "chat" ? ModelKind.CHAT : ModelKind.COMPLETIONS;
  const known = { model, input: { kind, media: mediaKindsIn(start)[0] } };
  return resume ? { ...known, fingerprint: resume.fingerprint } : { ...known, workerId };
}

/** Refuses at once what the model does not do at all. Gives a pool that does it. */
export function checkModel(catalog: ModelCatalog, requirements: Requirements): WorkerPool {
  const { model = "", input, workerId, allowedModels } = requirements;
  if (model || allowedModels) checkAllowed(catalog, model, allowedModels);
  const pools = catalog.find(model, input?.kind);
  const cards = pools.map(({ card }) => card);
  const { name } = cards[0]!;
  // A multimodal checkpoint may keep its chat template with its processor.
  const fits = ({ card }: WorkerPool): boolean =>
    !input || takesKind(card, input.kind) || (isGenerating(input.kind) && card.media.length > 0);
  const fitting = pools.find(fits);
  if (!fitting) {
    const others = catalog.pools.filter(fits).map(({ card }) => card.name);
    throw wrongKind(cards[0]!, input!.kind, others);
  }
  if (input?.media !== undefined) {
    // Encoders count, so that a processor that is restarting means a wait and not a refusal.
    const taken = [...new Set([...cards, ...catalog.encoderCards(name)].flatMap((card) => mediaOf(card, model)))];
    const rule = `must hold only what ${quote(model || name)} takes, which is ${["text", ...taken.map(mediaName)].join(", ")}`;
    if (!taken.includes(input.media)) throw invalid("messages", rule, mediaName(input.media));
  }
  const isOfModel = ({ instance }: Peer): boolean => servesName(instance.card!, model ? catalog.resolve(model) : name);
  if (workerId && !pools.some((pool) => pool.named(workerId).some(isOfModel))) throw noSuchWorker(workerId);
  return fitting;
}

/** What a request that names no model means, for a key that has only one. */
export function soleModelOf(caller: Caller | undefined): string {
  return caller?.models?.length === 1 ? caller.models[0]! : "";
}

/** To a key, a model that it may not use is one that does not exist. */
export function checkAllowed(catalog: ModelCatalog, model: string, allowed: readonly string[] | undefined): void {
  if (!allowed || (model !== "" && catalog.isAmong(model, allowed))) return;
  const known = allowed.map(quote).join(", ") || "none";
  const message = `the model ${quote(model)} is not served to this API key; its models are ${known}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}

/** The pools with a ready worker for the request, in a random order that gives each its share by workers. Overflow is last. */
export function poolsToTry(pools: readonly WorkerPool[], requirements: Requirements): WorkerPool[] {
  const able = pools.filter(({ ready }) => ready.some((worker) => canServe(worker, requirements)));
  // A processor may have a template of its own, so where there is one it gets every chat.
  const processors = able.filter(({ card }) => card.resumable);
  return (processors.length > 0 ? processors : able)
    .map((pool) => ({ pool, draw: Math.random() ** (1 / pool.ready.length) }))
    .sort((a, b) => Number(a.pool.card.isOverflow) - Number(b.pool.card.isOverflow) || b.draw - a.draw)
    .map(({ pool }) => pool);
}

/** What the client is told of a placement by load. */
export function routeOf({ fingerprint, card }: WorkerPool, { peer, policy, cost }: Placement): RouteInit {
  return { workerId: peer.workerId, rank: peer.rank, fingerprint, model: card.name, policy, cost };
}

/** Whether a request could leave `worker` for one that is not set aside, in any pool. */
export function hasOtherWorker({ pools }: ModelCatalog, requirements: Requirements, worker: Peer): boolean {
  const others = { ...requirements, workerId: undefined, excluded: new Set([worker.id]) };
  return pools.some((pool) => pool.candidates(others).some(({ setAside }) => !setAside));
}

/** A pinned request gets its worker's own context and defaults. */
export function cardFor({ workerId }: Start, pool: WorkerPool): ModelCard {
  const pinned = pool.named(workerId).map(({ instance }) => instance.card!);
  return pinned.length > 0 ? sharedCard(pinned) : pool.card;
}

/** The error for a request that found no pool in time. */
export function noReadyWorker(
  catalog: ModelCatalog,
  { model, resume }: Pick<Start, "model" | "resume">,
  requirements: Requirements,
): StatorError {
  const pools = catalog.find(model, requirements.input?.kind);
  const takesNone = pools.some(({ ready }) => ready.length > 0) && poolsToTry(pools, requirements).length === 0;
  const newLack = takesNone ? "processor" : "worker";
  const lack = resume ? `worker with the fingerprint ${quote(resume.fingerprint)}` : newLack;
  const aside = pools.flatMap(({ answering }) => answering).find(({ setAside, ready }) => setAside && !ready);
  const why = aside ? `: ${aside.id} is set aside, as ${aside.setAside!.cause}` : "";
  return new StatorError(Code.Unavailable, `the model ${quote(model)} has no ready ${lack}${why}`);
}
