import { execFile } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createClient } from "@connectrpc/connect";
import { createGrpcTransport } from "@connectrpc/connect-node";
import { afterAll, vi } from "vitest";
import { Mailbox } from "../../src/common/mailbox.js";
import { connect, GenerateService } from "../../src/index.js";
import { LocalMesh } from "../support/local-mesh.js";
import { findProgram } from "../support/programs.js";

/** A mesh, its log and a folder, for one test file. */
export function accessRig() {
  const log: string[] = [];
  const level = (name) => (fields, message) => log.push(`${name} ${message} ${JSON.stringify(fields)}`);
  const logger = Object.fromEntries(["debug", "info", "warn", "error"].map((name) => [name, level(name)]));
  const local = new LocalMesh(connect({ logger }));
  const folder = mkdtempSync(join(tmpdir(), "stator-access-"));
  afterAll(async () => {
    await local.close();
    rmSync(folder, { recursive: true });
  });
  const keysFile = (name, keys) => {
    writeFileSync(join(folder, name), JSON.stringify({ version: 1, keys }));
    return join(folder, name);
  };
  return { local, log, folder, keysFile };
}

export const soon = (check) => vi.waitFor(check, { timeout: 15_000 });
export const bearer = (key) => (key ? { authorization: `Bearer ${key}` } : {});
export const get = ({ publicUrl }, path, key?) => fetch(publicUrl + path, { headers: bearer(key) });
export const statusOf = async (gateway, path, key?) => (await get(gateway, path, key)).status;

export function complete({ publicUrl }, key, fields = {}, signal?) {
  const body = JSON.stringify({ prompt: "Hello", max_tokens: 2, ...fields });
  return fetch(`${publicUrl}/v1/completions`, { method: "POST", headers: bearer(key), body, signal });
}

/** A Generate stream that stays open. `next` gives the next output that `matches`. */
export function openStream({ publicUrl }, key) {
  const commands = new Mailbox();
  const client = createClient(GenerateService, createGrpcTransport({ baseUrl: publicUrl }));
  const outputs = (async function* () {
    // Connect sends only from a generator.
    for await (const response of client.generate(
      (async function* () {
        yield* commands;
      })(),
      { headers: bearer(key) },
    ))
      yield* response.outputs;
  })();
  return {
    start(fields = {}) {
      const value = { input: { case: "text", value: "Hello" }, maxTokens: 2, ...fields };
      commands.push({ command: { case: "start", value } });
    },
    cancel: (requestId) => commands.push({ command: { case: "cancel", value: { requestId } } }),
    async next(matches = ({ finish, error }) => finish || error) {
      for (;;) {
        const { value } = await outputs.next();
        if (matches(value)) return value;
      }
    },
    close: () => commands.close(),
  };
}

/** Resolves to all that the program printed, however it ended. */
export function run(program, args, env = {}): Promise<string> {
  const options = { env: { ...process.env, no_proxy: "*", NO_PROXY: "*", ...env } };
  return new Promise((resolve) => execFile(findProgram(program), args, options, (_, out, err) => resolve(out + err)));
}
