import { credentials, ServerCredentials } from "@grpc/grpc-js";
import { isLoopback } from "../common/address.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { type Endpoint, formatEndpoint, serviceNameOf } from "../discovery/endpoint.js";
import type { MeshClientSecurity, ServerSecurity } from "../rpc/grpc-security.js";
import type { Logger } from "../telemetry/logger.js";
import { JoinToken } from "./join-token.js";
import { MutualTls } from "./mutual-tls.js";
import { type IdentityOptions, openIdentity } from "./open-identity.js";
import { HandshakeCredentials } from "./tls-credentials.js";

export interface SecurityOptions extends IdentityOptions {
  /** A secret that every process of the mesh sends and demands. */
  joinToken?: string | undefined;
  /** Lets a mesh port off loopback take anyone, in plain text. */
  insecure?: boolean | undefined;
}

/** What guards one process's mesh ports and calls: mutual TLS, a join token, both or neither. */
export class MeshSecurity {
  readonly client: MeshClientSecurity;
  readonly server: ServerSecurity;
  readonly #tls: MutualTls | undefined;

  constructor(options: SecurityOptions, logger: Logger) {
    const token = options.joinToken === undefined ? undefined : new JoinToken(options.joinToken);
    const identity = openIdentity(options, logger);
    const tls = identity && new MutualTls(identity);
    this.#tls = tls;
    this.client = {
      headers: token?.headers,
      credentials: (services) =>
        tls ? new HandshakeCredentials((socket) => tls.secure(socket, services)) : credentials.createInsecure(),
      secure: async (socket) => tls?.secure(socket) ?? socket,
    };
    this.server = {
      credentials(host) {
        if (!tls && !token && !options.insecure && !isLoopback(host)) throw unguarded(host);
        return tls?.serverCredentials ?? ServerCredentials.createInsecure();
      },
      async admit(call) {
        token?.check(call);
        return tls?.admit(call);
      },
    };
  }

  /** Clients would refuse an instance whose certificate names another service than its record does. */
  checkServes(endpoint: Endpoint): void {
    const own = this.#tls?.identity.service;
    if (own === undefined || own === serviceNameOf(endpoint)) return;
    throw invalid(
      "endpoint",
      `must be of the service ${own}, as this process's certificate is`,
      formatEndpoint(endpoint),
    );
  }

  close(): void {
    this.#tls?.identity.close();
  }
}

function unguarded(host: string): StatorError {
  const guards = "--mesh-tls consul, --mesh-cert or --join-token";
  const others = "--mesh-host 127.0.0.1 if the whole mesh is on this host; or --insecure if the network is trusted";
  const message = `a mesh port on ${quote(host)} would be open to anyone who can reach it. Give ${guards}; ${others}`;
  return new StatorError(Code.InvalidArgument, message, { field: "host" });
}
