import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import type { Socket } from "node:net";
import { connect, createSecureContext, type PeerCertificate, type SecureContext } from "node:tls";
import { onAbort } from "../common/abort.js";
import { Code, StatorError } from "../common/stator-error.js";
import type { IncomingCall } from "../rpc/grpc-security.js";
import type { Certificates, Direction, MeshIdentity } from "./mesh-identity.js";
import { type SpiffeId, spiffeIdOf } from "./spiffe-id.js";
import { RotatingServerCredentials } from "./tls-credentials.js";

const FIRST_CERTIFICATE_TIMEOUT_MS = 3000;
const HANDSHAKE_TIMEOUT_MS = 10_000;
const MAX_REALMS = 8;

/** Both ends of a connection under one identity. The chain is verified first, then the name, then the intention. */
export class MutualTls {
  readonly serverCredentials = new RotatingServerCredentials();
  #loaded: Certificates | undefined;
  #context: SecureContext | undefined;
  /** This process's realm and its earlier ones: Consul may come back with a new trust domain while connections stay open. */
  #realms: string[] = [];

  constructor(readonly identity: MeshIdentity) {
    this.#load();
    identity.changes.listen(() => this.#load());
  }

  /** The client's side. The server must be one of `services`, if those are given. The socket is closed if it is later denied. */
  async secure(bare: Socket, services?: readonly string[]): Promise<Socket> {
    // Without a listener, an error before the handshake would end the process.
    bare.on("error", () => {});
    const waiting = { timeoutMs: FIRST_CERTIFICATE_TIMEOUT_MS };
    if (!(await this.identity.changes.until(() => this.#context !== undefined, waiting))) {
      throw new StatorError(Code.Unavailable, "this process has no mesh certificate yet");
    }
    // A handshake over a closed socket would neither fail nor finish.
    if (!bare.writable) throw new StatorError(Code.Unavailable, "it closed the connection");
    // Instances are dialled by address, so the URI stands in for the host's name.
    const checks = { rejectUnauthorized: true, checkServerIdentity: () => undefined };
    const socket = connect({ socket: bare, secureContext: this.#context, ALPNProtocols: ["h2"], ...checks });
    const closed = new AbortController();
    socket.on("error", () => {}).once("close", () => closed.abort());
    try {
      await once(socket, "secureConnect", { signal: AbortSignal.timeout(HANDSHAKE_TIMEOUT_MS) });
      const server = this.#identify(socket.getPeerCertificate());
      if (!server) return socket;
      if (services && !services.includes(server.service)) {
        const message = `its certificate names ${server.service}, and not ${services.join(" or ")}`;
        throw new StatorError(Code.PermissionDenied, message);
      }
      await this.#enforce("outbound", server, closed.signal, (reason) => socket.destroy(reason));
      return socket;
    } catch (error) {
      socket.destroy();
      throw error;
    }
  }

  /** The server's side, for each call. Resolves to the caller's service. */
  async admit({ certificate, signal, revoke }: IncomingCall): Promise<string | undefined> {
    if (!certificate) throw new StatorError(Code.Unauthenticated, "this port needs a mesh certificate");
    const caller = this.#identify(certificate);
    if (caller) await this.#enforce("inbound", caller, signal, revoke);
    return caller?.service;
  }

  /** Undefined in a mesh whose certificates name no services, where the CA's signature is all there is to check. */
  #identify(certificate: PeerCertificate): SpiffeId | undefined {
    if (this.identity.service === undefined) return undefined;
    const peer = spiffeIdOf(certificate.subjectaltname);
    if (peer && this.#realms.includes(peer.realm)) return peer;
    throw new StatorError(Code.Unauthenticated, `the peer's certificate names no service of ${this.#realms[0]}`);
  }

  /** Throws if the peer is denied now, and calls `end` if it is denied later, before `over` aborts. */
  async #enforce(
    direction: Direction,
    peer: SpiffeId,
    over: AbortSignal,
    end: (reason: StatorError) => void,
  ): Promise<void> {
    const { identity } = this;
    const pair = direction === "inbound" ? [peer.service, identity.service] : [identity.service, peer.service];
    // Consul tells a caller only that it is denied, and not why.
    const message = `no intention is known to let ${pair.join(" call ")}; one with L7 permissions counts as deny`;
    const denial = (): StatorError => new StatorError(Code.PermissionDenied, message);
    if (!(await identity.allows(direction, peer))) throw denial();
    const stopListening = identity.changes.listen(async () => {
      if (!(await identity.allows(direction, peer)) && !over.aborted) end(denial());
    });
    onAbort(over, stopListening);
  }

  #load(): void {
    const { certificates } = this.identity;
    if (!certificates || certificates === this.#loaded) return;
    this.#loaded = certificates;
    const options = { ...certificates, minVersion: "TLSv1.2" } as const;
    this.#context = createSecureContext(options);
    this.serverCredentials.update(options);
    const realm = spiffeIdOf(new X509Certificate(certificates.cert).subjectAltName)?.realm;
    if (realm) this.#realms = [...new Set([realm, ...this.#realms])].slice(0, MAX_REALMS);
  }
}
