import { createPrivateKey, X509Certificate } from "node:crypto";
import { createSecureContext } from "node:tls";
import { Code, invalid, messageOf, StatorError } from "../common/stator-error.js";
import { type KeyPair, TlsTerminator } from "../http/tls.js";
import { type WatchOptions, watchFiles } from "../security/watched-files.js";

/** TLS with whatever good certificate the files last held. */
export async function openTls(certFile: string, keyFile: string, options: WatchOptions): Promise<TlsTerminator> {
  let tls: TlsTerminator | undefined;
  const apply = ([cert = "", key = ""]: string[]): void => {
    checkPair({ cert, key }, certFile, keyFile);
    if (tls) tls.use({ cert, key });
    else tls = new TlsTerminator({ cert, key });
  };
  await watchFiles([certFile, keyFile], apply, options);
  return tls!;
}

/** Node takes an empty file, or a key of another type than the certificate's, and then fails every handshake. */
function checkPair(pair: KeyPair, certFile: string, keyFile: string): void {
  const leaf = attempt(`--tls-cert ${certFile} must hold a certificate in PEM`, () => new X509Certificate(pair.cert));
  const key = attempt(`--tls-key ${keyFile} must hold an unencrypted key in PEM`, () => createPrivateKey(pair.key));
  if (!leaf.checkPrivateKey(key)) throw invalid("--tls-key", `must be the key of ${certFile}`, keyFile);
  if (Date.parse(leaf.validTo) < Date.now()) throw invalid("--tls-cert", "must not have expired", leaf.validTo);
  attempt(`--tls-cert ${certFile} cannot be used`, () => createSecureContext(pair));
}

function attempt<T>(fault: string, work: () => T): T {
  try {
    return work();
  } catch (cause) {
    throw new StatorError(Code.InvalidArgument, `${fault}: ${messageOf(cause)}`, { cause });
  }
}
