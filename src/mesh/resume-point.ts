import { create } from "@bufbuild/protobuf";
import { type Output, type Resume, ResumeSchema, SamplingSchema, type Start } from "../gen/stator/v1/generate_pb.js";
import { randomSeed } from "../request/sampling-rules.js";

/** How far an answer from a gateway has come, and so what to ask of the next gateway. */
export class ResumePoint {
  readonly #start: Start;
  #resume: Resume | undefined;

  constructor(start: Start) {
    // Every gateway must draw with the same seed.
    this.#start = {
      ...start,
      sampling: { ...create(SamplingSchema, start.sampling), seed: start.sampling?.seed ?? randomSeed() },
    };
    this.#resume = start.resume && { ...start.resume, tokenIds: [...start.resume.tokenIds] };
  }

  get started(): boolean {
    return this.#resume !== undefined;
  }

  get tokenCount(): number {
    return this.#resume?.tokenIds.length ?? 0;
  }

  /** A model that answers in text alone leaves nothing to resume from. */
  get resumable(): boolean {
    return !this.started || this.tokenCount > 0;
  }

  request(): Start {
    return { ...this.#start, resume: this.#resume && { ...this.#resume, tokenIds: [...this.#resume.tokenIds] } };
  }

  record({ route, cachedTokens, tokenIds }: Output): void {
    this.#resume ??= create(ResumeSchema, { fingerprint: route?.fingerprint, cachedTokens });
    for (const token of tokenIds) this.#resume.tokenIds.push(token);
  }
}
