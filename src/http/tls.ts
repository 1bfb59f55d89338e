import type { Socket } from "node:net";
import { createServer, type Server, type TLSSocket } from "node:tls";

const HANDSHAKE_TIMEOUT_MS = 10_000;

/** In PEM. `cert` may go on with its chain. */
export interface KeyPair {
  cert: string;
  key: string;
}

/** Turns accepted sockets into TLS sockets that have agreed on a version of HTTP. */
export class TlsTerminator {
  readonly #server: Server;

  constructor(pair: KeyPair, handshakeTimeout: number = HANDSHAKE_TIMEOUT_MS) {
    this.#server = createServer({ ...pair, handshakeTimeout, ALPNProtocols: ["h2", "http/1.1"] });
    // Node only reports a handshake that is late, and leaves its socket open.
    this.#server.on("tlsClientError", (_, socket) => socket.destroy());
  }

  /** For new connections. Open ones go on as they are. */
  use(pair: KeyPair): void {
    this.#server.setSecureContext(pair);
  }

  accept(socket: Socket): void {
    this.#server.emit("connection", socket);
  }

  onSecured(listener: (socket: TLSSocket) => void): void {
    this.#server.on("secureConnection", listener);
  }
}
