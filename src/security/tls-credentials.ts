import type { Socket } from "node:net";
import type { SecureContextOptions } from "node:tls";
import { CallCredentials, ChannelCredentials, type experimental, ServerCredentials } from "@grpc/grpc-js";

// grpc-js's own credentials fix their certificates when they are made, and cannot wait for a check of the server.

/** A port with these drops connections until the first `update`. Later ones leave open connections alone. */
export class RotatingServerCredentials extends ServerCredentials {
  constructor() {
    super({ requestCert: true, rejectUnauthorized: true, handshakeTimeout: 10_000 });
  }

  update(options: SecureContextOptions): void {
    this.updateSecureContextOptions(options);
  }

  override _equals(other: ServerCredentials): boolean {
    return this === other;
  }
}

/** Leaves each connection's handshake to `secure`. */
export class HandshakeCredentials extends ChannelCredentials {
  constructor(private readonly secure: (socket: Socket) => Promise<Socket>) {
    super();
  }

  override _createSecureConnector(): experimental.SecureConnector {
    return {
      connect: async (socket) => ({ socket: await this.secure(socket), secure: true }),
      waitForReady: async () => {},
      getCallCredentials: () => CallCredentials.createEmpty(),
      destroy() {},
    };
  }

  override _isSecure(): boolean {
    return true;
  }

  override _equals(other: ChannelCredentials): boolean {
    return this === other;
  }
}
