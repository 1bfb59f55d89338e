import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import type { Start } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelInput, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { mediaKindsIn, mediaName } from "../request/chat-media.js";
import type { ModelCatalog } from "../router/model-catalog.js";
import type { WorkerPool } from "../router/worker-pool.js";

/** How long a new request waits for a listed worker to become reachable. */
const CONNECT_WAIT_MS = 5000;

/** The pools that have turned out to lack a feature that a request needs, each with the refusal that says so. */
export type Lacking = Map<WorkerPool, StatorError>;

/** Finds the workers that can take a request, among a model's several fingerprints and its processors. */
export class PoolChooser {
  constructor(
    private readonly catalog: ModelCatalog,
    /** `encodesMedia` is for a processor, which turns media into what workers of tokens take. */
    private readonly options: { failoverTimeoutMs: number; encodesMedia: boolean },
  ) {}

  /** `wasAccepted` is for a request that has lost its pool. Like a resumed one, it is worth a long wait. */
  async choose(start: Start, wasAccepted: boolean, lacking: Lacking, signal: AbortSignal): Promise<WorkerPool> {
    const { model, resume } = start;
    const isNew = !resume && !wasAccepted;
    if (isNew) this.#checkServable(start);
    const timeoutMs = isNew ? CONNECT_WAIT_MS : this.options.failoverTimeoutMs;
    await this.catalog.changes.until(() => this.#suitable(start).length > 0, { signal, timeoutMs });
    signal.throwIfAborted();
    // Throws if the model has gone, or if the request names none and there are several.
    this.catalog.find(model);
    const suitable = this.#suitable(start);
    const shares = suitable.filter((pool) => !lacking.has(pool));
    if (shares.length === 0 && suitable.length > 0) throw lacking.get(suitable[0]!);
    let draw = Math.random() * shares.reduce((sum, { ready }) => sum + ready.length, 0);
    for (const pool of shares) {
      draw -= pool.ready.length;
      if (draw < 0) return pool;
    }
    const hasWorkers = this.catalog.find(model).some(({ ready }) => ready.length > 0);
    const lack = resume
      ? `worker with the fingerprint ${quote(resume.fingerprint)}`
      : hasWorkers
        ? "processor"
        : "worker";
    throw new StatorError(Code.Unavailable, `the model ${quote(model)} has no ready ${lack}`);
  }

  /** Refuses at once what no wait would mend. */
  #checkServable(start: Start): void {
    const pools = this.catalog.find(start.model);
    const cards = pools.map(({ card }) => card);
    const { name } = cards[0]!;
    const [media] = mediaKindsIn(start);
    // Encoders count, so that a processor that is restarting means a wait and not a refusal.
    const taken = [...new Set([...cards, ...this.catalog.encoderCards(name)].flatMap((card) => card.media))];
    if (media !== undefined && !taken.includes(media) && !this.options.encodesMedia) {
      const takes = ["text", ...taken.map(mediaName)].join(", ");
      throw invalid("messages", `must hold only what ${quote(name)} takes, which is ${takes}`, mediaName(media));
    }
    // A multimodal checkpoint may keep its chat template with its processor.
    if (!cards.some((card) => takesKind(card, start) || card.media.length > 0)) {
      throw invalid(
        "model",
        `must be one that takes ${start.input.case === "chat" ? "chat messages" : "a prompt to complete"}`,
        name,
      );
    }
    if (start.workerId && !pools.some((pool) => pool.named(start.workerId).length > 0)) {
      throw invalid("worker_id", "must name a ready worker of the model", start.workerId);
    }
  }

  #suitable(start: Start): WorkerPool[] {
    const { model, resume, workerId } = start;
    const [media] = mediaKindsIn(start);
    const ready = this.catalog.pools.filter(({ card, ready }) => ready.length > 0 && (!model || card.name === model));
    const fitting = ready.filter(({ card }) => {
      if (card.input === ModelInput.TEXT)
        return takesKind(card, start) && (media === undefined || card.media.includes(media));
      if (this.options.encodesMedia) return true;
      // A multimodal model's template needs a processor even for a chat that is all text.
      return takesKind(card, start) && media === undefined && (start.input.case !== "chat" || card.media.length === 0);
    });
    // A processor may have a template of its own, and it sees to the pin and the fingerprint itself.
    const processors = fitting.filter(({ card }) => card.resumable);
    if (processors.length > 0) return processors;
    if (resume) return fitting.filter(({ fingerprint }) => !resume.fingerprint || fingerprint === resume.fingerprint);
    const pinned = fitting.filter((pool) => pool.named(workerId).length > 0);
    return pinned.length > 0 ? pinned : fitting;
  }
}

function takesKind({ kinds }: ModelCard, { input }: Start): boolean {
  return kinds.length === 0 || kinds.includes(input.case === "chat" ? ModelKind.CHAT : ModelKind.COMPLETIONS);
}
