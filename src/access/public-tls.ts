import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext, createServer, type Server } from "node:tls";
import { Code, invalid, orFail } from "../common/stator-error.js";
import { type WatchOptions, watchFiles } from "../security/watched-files.js";

const HANDSHAKE_TIMEOUT_MS = 10_000;

/** A TLS server for the public port. When the files change to another good certificate, new connections get that. */
export async function openTls(certFile: string, keyFile: string, options: WatchOptions): Promise<Server> {
  const server = createTlsServer();
  const apply = ([cert = "", key = ""]: string[]): void => {
    checkPair({ cert, key }, certFile, keyFile);
    server.setSecureContext({ cert, key });
  };
  await watchFiles([certFile, keyFile], apply, options);
  return server;
}

/** It never listens: the public port hands it sockets. */
export function createTlsServer(handshakeTimeout: number = HANDSHAKE_TIMEOUT_MS): Server {
  const server = createServer({ handshakeTimeout, ALPNProtocols: ["h2", "http/1.1"] });
  // Node only reports a handshake that is late, and leaves its socket open.
  return server.on("tlsClientError", (_, socket) => socket.destroy());
}

/** Node takes an empty file, or a key of another type than the certificate's, and then fails every handshake. */
function checkPair(pair: { cert: string; key: string }, certFile: string, keyFile: string): void {
  const attempt = <T>(fault: string, work: () => T): T => orFail(Code.InvalidArgument, fault, work);
  const leaf = attempt(`--tls-cert ${certFile} must hold a certificate in PEM`, () => new X509Certificate(pair.cert));
  const key = attempt(`--tls-key ${keyFile} must hold an unencrypted key in PEM`, () => createPrivateKey(pair.key));
  if (!leaf.checkPrivateKey(key)) throw invalid("--tls-key", `must be the key of ${certFile}`, keyFile);
  if (Date.parse(leaf.validTo) < Date.now()) throw invalid("--tls-cert", "must not have expired", leaf.validTo);
  attempt(`--tls-cert ${certFile} cannot be used`, () => createSecureContext(pair));
}
