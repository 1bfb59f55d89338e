import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { Notifier } from "../common/notifier.js";
import { Code, invalid, messageOf, orFail } from "../common/stator-error.js";
import { readSecretFile } from "../discovery/consul/consul-access.js";
import type { Logger } from "../telemetry/logger.js";
import type { Certificates, MeshIdentity } from "./mesh-identity.js";
import { spiffeIdOf } from "./spiffe-id.js";
import { watchFiles } from "./watched-files.js";

/** An identity from PEM files, which are read again when they change. Whoever the CA has signed is allowed. */
export class FileIdentity implements MeshIdentity {
  certificates: Certificates;
  readonly service: string | undefined;
  readonly changes = new Notifier();
  readonly #closing = new AbortController();

  constructor(paths: Certificates, logger: Logger) {
    const files = [paths.cert, paths.key, paths.ca];
    this.certificates = checked(files.map((path, index) => readSecretFile(path, FLAGS[index]!)));
    this.service = serviceOf(this.certificates);
    const apply = (texts: string[]): void => {
      const certificates = checked(texts);
      if (serviceOf(certificates) !== this.service) throw new Error("the new certificate names another service");
      this.certificates = certificates;
      this.changes.notify();
    };
    watchFiles(files, apply, { logger, signal: this.#closing.signal }).catch((error) =>
      logger.warn({ cause: messageOf(error) }, "changes to the mesh's certificates will not be noticed"),
    );
  }

  async allows(): Promise<boolean> {
    return true;
  }

  close(): void {
    this.#closing.abort();
  }
}

const FLAGS = ["--mesh-cert", "--mesh-key", "--mesh-ca"];

function serviceOf({ cert }: Certificates): string | undefined {
  return spiffeIdOf(new X509Certificate(cert).subjectAltName)?.service;
}

function checked([cert = "", key = "", ca = ""]: string[]): Certificates {
  const check = <T>(rule: string, test: () => T): T => orFail(Code.InvalidArgument, rule, test);
  const leaf = check("--mesh-cert must hold a certificate in PEM", () => new X509Certificate(cert));
  check("--mesh-ca must hold certificates in PEM", () => new X509Certificate(ca));
  check("--mesh-key must hold that certificate's key in PEM", () => {
    // Node would take a key of another type than the certificate's, and then fail every handshake.
    if (!leaf.checkPrivateKey(createPrivateKey(key))) throw new Error("it holds another");
    createSecureContext({ cert, key });
  });
  if (Date.parse(leaf.validTo) < Date.now()) throw invalid("--mesh-cert", "must not have expired", leaf.validTo);
  return { cert, key, ca };
}
