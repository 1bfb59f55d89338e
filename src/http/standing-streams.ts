import type { DescMethod } from "@bufbuild/protobuf";
import { Health } from "../gen/health/v1/health_pb.js";
import { type Caller, claimantOf } from "../rpc/admission.js";
import { Shares } from "../rpc/shares.js";
import { connectionOf, onClose } from "./connections.js";
import type { HttpRequest, HttpResponse } from "./types.js";

const MAX_TWO_WAY_STREAMS = 10_000;
/** Counted apart, since a watch needs no key. */
const MAX_HEALTH_WATCHES = 5000;

interface Kind {
  name: string;
  shares: Shares;
}

/** Bounds the RPCs that can stay open with no request on them, and so count against no other limit. */
export class StandingStreams {
  readonly #kindsByPath = new Map<string, Kind>();
  readonly #expected = new WeakMap<HttpRequest, { kind: Kind; response: HttpResponse }>();

  constructor(methods: readonly DescMethod[], mostTwoWay = MAX_TWO_WAY_STREAMS) {
    const twoWay = { name: "two-way streams", shares: new Shares(mostTwoWay) };
    const watches = { name: "health watches", shares: new Shares(MAX_HEALTH_WATCHES) };
    for (const method of methods) {
      const path = `/${method.parent.typeName}/${method.name}`;
      if (method.methodKind === "bidi_streaming") this.#kindsByPath.set(path, twoWay);
      else if (method === Health.method.watch) this.#kindsByPath.set(path, watches);
    }
  }

  /** Call it before `admit`, which runs where Connect gives the request alone. */
  expect(request: HttpRequest, response: HttpResponse): void {
    const kind = this.#kindsByPath.get(request.url!.split("?", 1)[0]!);
    if (kind) this.#expected.set(request, { kind, response });
  }

  /** Counts the call until it ends, if it is of such a kind. Throws if there is no room. */
  admit(request: HttpRequest, caller: Caller): void {
    const expected = this.#expected.get(request);
    if (!expected) return;
    const { name, shares } = expected.kind;
    const claimant = claimantOf(caller, connectionOf(request));
    const obstacle = shares.obstacle(1, claimant);
    if (obstacle) throw shares.refusal("the port", name, obstacle);
    shares.add(1, claimant);
    onClose(request, expected.response, () => shares.add(-1, claimant));
  }
}
