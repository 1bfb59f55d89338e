import { create } from "@bufbuild/protobuf";
import type { Output, Start } from "../gen/stator/v1/generate_pb.js";
import { StartSchema } from "../gen/stator/v1/generate_pb.js";
import { ResumePoint } from "../mesh/resume-point.js";
import { endingNeedsOf, type Need } from "../request/features.js";
import type { OutputInit, StartInit } from "../rpc/generate/types.js";
import type { Answer } from "./answer.js";

/** An answer from a server that does a gateway's work itself, such as a processor. It resumes as a client would. */
export class RelayedAnswer implements Answer {
  readonly tokens = [];
  readonly tokenCount = 0;
  readonly media = [];
  readonly #point: ResumePoint;

  constructor(private readonly start: Start) {
    // A client must not choose whom a worker dials.
    this.#point = new ResumePoint(create(StartSchema, { ...start, prefixHolder: undefined, prefillWorker: undefined }));
  }

  get resumable(): boolean {
    return this.#point.resumable;
  }

  /** For all else that the request needs, the server finds a worker that has it, or refuses. */
  needsAt(): Need[] {
    return endingNeedsOf(this.start);
  }

  workerRequest(): StartInit {
    return this.#point.request();
  }

  accept(output: Output): OutputInit {
    this.#point.record(output);
    return output;
  }
}
