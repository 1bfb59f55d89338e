import { X509Certificate } from "node:crypto";
import { once } from "node:events";
import { mkdtempSync, renameSync, symlinkSync, writeFileSync } from "node:fs";
import { connect as connectTcp } from "node:net";
import { join } from "node:path";
import { connect as connectTls } from "node:tls";
import OpenAI from "openai";
import { Agent, fetch } from "undici";
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from "vitest";
import { createTlsServer } from "../../src/access/public-tls.js";
import { fetchGatewayJson } from "../../src/cli/options/gateway-url.js";
import { PublicServer } from "../../src/http/public-server.js";
import { Code, GatewayClient, ModelKind } from "../../src/index.js";
import { openTarget } from "../../src/load/targets/open-target.js";
import { readyBanner } from "../../src/up/ready-banner.js";
import { TestCa } from "../support/certificates.js";
import { silent } from "../support/local-mesh.js";
import { lacks, TOOLS } from "../support/programs.js";
import { MODEL, runStator, StatorProcess } from "../support/stator-process.js";
import { accessRig, run, soon } from "./support.js";

const { local, log, folder, keysFile } = accessRig();
const HELLO = { input: { case: "text", value: "Hello" }, maxTokens: 2 };

/** As Kubernetes updates a mounted secret. */
function mount({ cert, key }) {
  const version = mkdtempSync(join(folder, "version-"));
  writeFileSync(join(version, "tls.crt"), cert);
  writeFileSync(join(version, "tls.key"), key);
  symlinkSync(version, join(folder, "next"));
  renameSync(join(folder, "next"), join(folder, "data"));
}

describe.skipIf(lacks("openssl"))("TLS on the public port", () => {
  let ca: TestCa;
  let gateway: Awaited<ReturnType<typeof local.gateway>>;

  beforeAll(async () => {
    ca = new TestCa();
    mount(ca.issue());
    await local.worker();
    const apiKeysFile = keysFile("keys.json", [{ name: "ann", key: "sk-ann" }]);
    const files = { tlsCert: join(folder, "data/tls.crt"), tlsKey: join(folder, "data/tls.key") };
    gateway = await local.gateway({ ...files, apiKey: "sk-one", apiKeysFile });
  });
  afterAll(() => ca.remove());

  async function lastOutput(options) {
    const client = new GatewayClient(gateway.address, options);
    try {
      for await (const output of client.generate(HELLO)) if (output.finish) return output;
    } finally {
      client.close();
    }
  }

  test.skipIf(lacks("curl"))("curl speaks either version of HTTP, and nothing is served in the clear", async () => {
    const curl = (...args) =>
      run("curl", ["-s", "--cacert", ca.certFile, "-w", " %{http_version} %{http_code}", ...args]);
    const ask = [`${gateway.publicUrl}/v1/completions`, "-d", '{"prompt": "Hi", "max_tokens": 2, "stream": true}'];
    const key = ["-H", "Authorization: Bearer sk-one"];
    expect(await curl("--http2", ...ask, ...key)).toMatch(/\[DONE\]\s+2 200$/);
    expect(await curl("--http1.1", ...ask, ...key)).toMatch(/\[DONE\]\s+1.1 200$/);
    expect(await curl("--no-alpn", ...ask, ...key)).toMatch(/\[DONE\]\s+1.1 200$/);
    expect(await curl("--http2", ...ask)).toMatch(/invalid_api_key"}} 2 401$/);
    expect(await curl(`http://${gateway.address}/live`)).toBe(" 0 000");
  });

  test.skipIf(lacks("curl") || lacks("grpcurl"))("the banner's commands work as pasted", async () => {
    const card = { name: MODEL, kinds: [ModelKind.CHAT] };
    const entrance = {
      publicAddress: gateway.address,
      publicUrl: gateway.publicUrl,
      needsKey: gateway.needsKey,
      generates: true,
    };
    const [curl, grpcurl] = readyBanner([{ card, workers: 1 }], entrance)
      .replaceAll(":200", ":2")
      .match(/^ {2}.*/gm);
    const PATH = `${process.env.PATH}:${join(TOOLS, "bin")}`;
    const env = { STATOR_API_KEY: "sk-one", CURL_CA_BUNDLE: ca.certFile, SSL_CERT_FILE: ca.certFile, PATH };
    expect(await run("sh", ["-c", curl], env)).toContain('"finish_reason"');
    expect(await run("sh", ["-c", grpcurl], env)).toContain("FINISH_REASON_");
  });

  test("the OpenAI SDK streams", async () => {
    const fetchOptions = { dispatcher: new Agent({ connect: { ca: ca.cert } }) };
    const client = new OpenAI({ baseURL: `${gateway.publicUrl}/v1`, apiKey: "sk-ann", fetch, fetchOptions });
    const stream = client.chat.completions.stream({
      model: MODEL,
      messages: [{ role: "user", content: "Hi" }],
      max_tokens: 2,
    });
    expect((await stream.finalChatCompletion()).choices[0].finish_reason).toBe("length");
  });

  test("GatewayClient takes a key and a CA, and says which is wrong", async () => {
    const tls = { ca: ca.cert };
    expect((await lastOutput({ tls, apiKey: "sk-ann" })).finish.usage.completionTokens).toBe(2);
    const before = gateway.service.requests.rejections.unauthenticated;
    await expect(lastOutput({ tls, apiKey: "sk-wrong" })).rejects.toMatchObject({
      code: Code.Unauthenticated,
      message: "the API key is not valid",
    });
    expect(gateway.service.requests.rejections.unauthenticated - before).toBe(1);
    await expect(lastOutput({ tls: true, failoverTimeoutMs: 300 })).rejects.toThrow(/certificate/);
    await expect(lastOutput({ apiKey: "sk\nann" })).rejects.toThrow(/^the API key must be one line of ASCII$/);
  });

  test("so does stator chat", async () => {
    const args = ["chat", "Hi", "--max-tokens=2", `--url=${gateway.publicUrl}`, `--tls-ca=${ca.certFile}`];
    const [good, bad] = await Promise.all(
      ["sk-ann", "sk-wrong"].map((key) => runStator(args, { env: { STATOR_API_KEY: key } })),
    );
    expect(good).toMatchObject({ code: 0, stdout: expect.stringMatching(/\S/) });
    expect(bad).toMatchObject({ code: 1, output: expect.stringMatching(/^error: the API key is not valid$/m) });
  });

  test.each(["https", "grpcs"])("so does a load target at %s", async (scheme) => {
    const open = (apiKey) => openTarget(`${scheme}://${gateway.address}`, { apiKey, ca: ca.cert, model: MODEL });
    await expect(open("sk-wrong")).rejects.toThrow("the API key is not valid");
    const target = await open("sk-ann");
    const request = { prompt: { format: "text", text: "Hi" }, maxTokens: 2 };
    const answer = await target.send(request, { ignoreEos: true, signal: new AbortController().signal });
    expect(answer.usage.outputTokens).toBe(2);
    await target.close();
  });

  test("so does a reader of mesh state", async () => {
    const read = (apiKey, tlsCa?) => fetchGatewayJson({ url: gateway.publicUrl, apiKey, tlsCa }, "/v1/mesh");
    expect((await read("sk-one", ca.certFile)).instances).toHaveLength(1);
    await expect(read(undefined, ca.certFile)).rejects.toThrow("give --api-key");
    await expect(read("sk-ann", ca.certFile)).rejects.toMatchObject({ code: Code.PermissionDenied });
    await expect(read("sk-one")).rejects.toThrow(/certificate/);
  });

  test("a new certificate is served, a bad one is not, and a stream outlives both", async () => {
    const served = async () => {
      const socket = connectTls({ host: "127.0.0.1", port: Number(new URL(gateway.publicUrl).port), ca: ca.cert });
      await once(socket, "secureConnect");
      const { serialNumber } = socket.getPeerCertificate();
      socket.destroy();
      return serialNumber;
    };
    const client = new GatewayClient(gateway.address, { tls: { ca: ca.cert }, apiKey: "sk-one", maxFailovers: 0 });
    const outputs = client.generate({ ...HELLO, maxTokens: 8000, ignoreEos: true });
    await outputs.next();
    const next = ca.issue();
    const { serialNumber } = new X509Certificate(next.cert);
    mount(next);
    await soon(async () => expect(await served()).toBe(serialNumber));
    mount({ cert: ca.issue().cert, key: next.key });
    await soon(() => expect(log.join("\n")).toMatch(/warn keeping the last good .*--tls-key must be the key of/));
    expect(await served()).toBe(serialNumber);
    // More than can be waiting from before.
    for (let count = 0; count < 100; count++) expect((await outputs.next()).value.finish).toBeUndefined();
    client.close();
  });

  test("up prints its https URL and no key, and bench loads it", async () => {
    const { certFile, keyFile } = ca.issue();
    const env = { STATOR_API_KEY: "sk-up" };
    const flags = [`--model=${MODEL}`, "--engine=sim", "--workers=1", "--port=0", "--mesh-port=0"];
    const up = new StatorProcess(["up", ...flags, `--tls-cert=${certFile}`, `--tls-key=${keyFile}`], { env });
    onTestFinished(() => up.kill("SIGTERM"));
    await up.waitFor(/Ctrl-C stops it/);
    const [, address] = await up.waitFor(/is listening url="https:\/\/(\S+)"/);
    expect(up.stdout).toContain(
      `curl https://${address}/v1/chat/completions -H "Authorization: Bearer $STATOR_API_KEY"`,
    );
    const load = [`--url=https://${address},grpcs://${address}`, `--tls-ca=${ca.certFile}`, "--requests=2"];
    const bench = await runStator(["bench", ...load, "--output-length=2", "--json"], { env });
    expect(JSON.parse(bench.stdout).requests.succeeded).toBe(2);
    expect(up.output + bench.output).not.toContain("sk-up");
  });

  test("bad files stop a gateway from starting", async () => {
    const { certFile, keyFile } = ca.issue();
    await expect(local.gateway({ tlsCert: keyFile, tlsKey: keyFile })).rejects.toThrow("must hold a certificate");
    await expect(local.gateway({ tlsCert: certFile, tlsKey: certFile })).rejects.toThrow(
      "must hold an unencrypted key",
    );
  });

  test("a handshake that goes on without ending is cut off", async () => {
    const tls = createTlsServer(300);
    tls.setSecureContext(ca.issue());
    const server = new PublicServer([], () => {}, silent, { tls });
    const socket = connectTcp(await server.listen("127.0.0.1", 0), "127.0.0.1").on("error", () => {});
    // The head of a record of 16 KiB.
    socket.resume().write(Buffer.from([0x16, 3, 1, 0x40, 0]));
    const trickle = setInterval(() => socket.write("\0"), 50);
    await soon(() => expect(socket.destroyed).toBe(true)).finally(() => clearInterval(trickle));
    await server.close();
  });
});
