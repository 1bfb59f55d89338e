import { createHash, timingSafeEqual } from "node:crypto";
import { Code, StatorError } from "../common/stator-error.js";
import { Health } from "../gen/health/v1/health_pb.js";
import type { IncomingCall } from "../rpc/grpc-security.js";

const HEADER = "stator-join-token";
export const JOIN_TOKEN_PATTERN = /^[!-~]{16,512}$/;
export const JOIN_TOKEN_RULE = "must be 16 to 512 ASCII characters, without spaces";

/** Digests have one length, so that comparing them shows nothing of the token's. */
const digestOf = (text: string): Buffer => createHash("sha256").update(text).digest();

/** A secret that every process of a mesh holds, and sends with every call. */
export class JoinToken {
  readonly headers: Readonly<Record<string, string>>;
  readonly #digest: Buffer;

  constructor(token: string) {
    if (!JOIN_TOKEN_PATTERN.test(token)) {
      throw new StatorError(Code.InvalidArgument, `joinToken ${JOIN_TOKEN_RULE}`, { field: "joinToken" });
    }
    this.headers = { [HEADER]: token };
    this.#digest = digestOf(token);
  }

  /** Health checks need no token, but a wrong one fails them, so that a peer learns of it before it sends a request. */
  check({ method, headers }: Pick<IncomingCall, "method" | "headers">): void {
    const given = headers.get(HEADER);
    if (given === null ? method.parent === Health : timingSafeEqual(digestOf(given), this.#digest)) return;
    const message = given === null ? "this port needs the mesh's --join-token" : "the join token is not this mesh's";
    throw new StatorError(Code.Unauthenticated, message);
  }
}
