import type { Socket } from "node:net";
import type { PeerCertificate } from "node:tls";
import type { DescMethod } from "@bufbuild/protobuf";
import { createContextKey } from "@connectrpc/connect";
import type { ServerCredentials } from "@grpc/grpc-js";
import type { StatorError } from "../common/stator-error.js";
import type { ClientSecurity } from "./grpc-channel.js";

/** In a handler's context: the service that the caller's certificate names, if it names one. */
export const PEER_SERVICE = createContextKey<string | undefined>(undefined);

export interface IncomingCall {
  method: DescMethod;
  headers: Headers;
  /** Its chain has been verified. */
  certificate: PeerCertificate | undefined;
  /** Aborts when the call is over. */
  signal: AbortSignal;
  /** Ends a call that was admitted, and no longer would be. */
  revoke(reason: StatorError): void;
}

/** How a mesh port proves who it is, and checks its callers. */
export interface ServerSecurity {
  /** Throws if a port on `host` would be open to strangers. */
  credentials(host: string): ServerCredentials;
  /** Resolves to the value of `PEER_SERVICE`, or rejects to refuse the call. */
  admit(call: IncomingCall): Promise<string | undefined>;
}

/** A client's security inside the mesh. */
export interface MeshClientSecurity extends ClientSecurity {
  /** Does to a bare connection what a channel does to its own. */
  secure(socket: Socket): Promise<Socket>;
}
