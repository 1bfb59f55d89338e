import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";

const NEW_KEY = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1", "-nodes"];
const LOOPBACK = ["DNS:localhost", "IP:127.0.0.1"];

/** A certificate authority in a temporary folder, made by `openssl`. Guard its tests with `lacks("openssl")`. */
export class TestCa {
  readonly folder = mkdtempSync(join(tmpdir(), "stator-ca-"));
  readonly certFile = join(this.folder, "ca.crt");
  readonly cert: string;
  #issued = 0;

  constructor(name = "Stator test CA") {
    // A file of our own keeps the system's default extensions out.
    writeFileSync(join(this.folder, "empty.cnf"), "[req]\ndistinguished_name=none\n[none]\n");
    const extensions = ["basicConstraints=critical,CA:TRUE", "keyUsage=critical,keyCertSign,cRLSign"];
    this.#request("ca", name, ["-x509", "-days", "2", ...extensions.flatMap((each) => ["-addext", each])], "ca.crt");
    this.cert = readFileSync(this.certFile, "utf8");
  }

  /** A leaf for servers and clients alike. `sans` are in openssl's form: `DNS:a.test`, `IP:::1`, `URI:spiffe://…`. */
  issue({ name = "leaf", sans = LOOPBACK, days = 1 } = {}) {
    const stem = `leaf-${++this.#issued}`;
    const extensions = [
      "basicConstraints=CA:FALSE",
      "keyUsage=critical,digitalSignature",
      "extendedKeyUsage=serverAuth,clientAuth",
      ...(sans.length > 0 ? [`subjectAltName=${sans.join(",")}`] : []),
    ];
    writeFileSync(join(this.folder, `${stem}.ext`), extensions.join("\n"));
    this.#request(stem, name, [], `${stem}.csr`);
    const serial = `0x${randomBytes(8).toString("hex")}`;
    const signer = ["-CA", "ca.crt", "-CAkey", "ca.key", "-set_serial", serial, "-days", String(days)];
    this.#openssl(["x509", "-req", "-in", `${stem}.csr`, "-extfile", `${stem}.ext`, ...signer, "-out", `${stem}.crt`]);
    const certFile = join(this.folder, `${stem}.crt`);
    const keyFile = join(this.folder, `${stem}.key`);
    return { certFile, keyFile, cert: readFileSync(certFile, "utf8"), key: readFileSync(keyFile, "utf8") };
  }

  remove() {
    rmSync(this.folder, { recursive: true, force: true });
  }

  #request(stem: string, name: string, flags: string[], out: string) {
    const subject = ["-config", "empty.cnf", "-subj", `/CN=${name}`];
    this.#openssl(["req", "-new", ...NEW_KEY, "-keyout", `${stem}.key`, ...subject, ...flags, "-out", out]);
  }

  #openssl(args: string[]) {
    execFileSync("openssl", args, { cwd: this.folder, stdio: "pipe" });
  }
}
