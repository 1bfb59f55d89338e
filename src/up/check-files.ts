import { existsSync } from "node:fs";
import { isAbsolute } from "node:path";
import { ACCESS_OPTIONS, TENANT_OPTIONS } from "../cli/options/access-options.js";
import { engineAddressOf, launchOptionsOf } from "../cli/options/engine-options.js";
import { kebabCase, resolveOptions, type Settings } from "../cli/options/option-spec.js";
import { SERVER_SECURITY_OPTIONS } from "../cli/options/security-options.js";
import { invalid } from "../common/stator-error.js";
import { parseGgufReference } from "../model/gguf-reference.js";
import { expandHome } from "../model/hub/settings.js";
import { parseAdapters } from "../model/lora/adapter-list.js";
import { openAccess } from "../roles/public-port.js";
import { openIdentity } from "../security/open-identity.js";
import { createLogger } from "../telemetry/logger.js";
import { readGgufMetadata } from "../tokenizer/gguf/gguf-metadata.js";
import { ENGINES } from "../worker/engines/table.js";
import { inService } from "./declaration.js";
import type { MeshPlan } from "./plan.js";
import type { Replica } from "./replica.js";

/** Each takes a hub id or a path. */
const SOURCES = ["model", "tokenizer", "draftModel", "audioModel"];

/** Reads the keys and certificates as the processes would, and looks for the paths that they are given. */
export async function checkFiles({ all }: Pick<MeshPlan, "all">): Promise<void> {
  for (const replica of all.filter(({ index }) => index === 0)) {
    try {
      await checkSecrets(replica);
      await checkPaths(replica);
    } catch (error) {
      throw inService(replica.service, error);
    }
  }
}

async function checkSecrets({ values }: Replica): Promise<void> {
  const logger = createLogger("up", "silent");
  const access = resolveOptions({ ...ACCESS_OPTIONS, ...TENANT_OPTIONS }, values, {});
  await openAccess(access, {}, { logger, signal: AbortSignal.abort() });
  // Consul's certificates are no files, and asking for them would start work.
  const security = resolveOptions(SERVER_SECURITY_OPTIONS, values, {});
  if (!security.meshTls) openIdentity(security, logger)?.close();
  if (values.engine) void (launchOptionsOf(values) ?? engineAddressOf(values));
}

async function checkPaths({ values }: Replica): Promise<void> {
  const { engine, launch, tokenizer, lora } = values;
  const isRemote = engine && ENGINES[engine].isOutside && !launch;
  // These are names on the engine's own host.
  const isOnlyName = isRemote && (ENGINES[engine].takesText || tokenizer || values.task === "embed");
  const given: Settings = { ...values, ...(isOnlyName && { model: undefined }) };
  const adapters = isRemote ? [] : parseAdapters(lora).map(({ path }) => ["lora", path]);
  for (const [name, source] of [...SOURCES.map((name) => [name, given[name]]), ...adapters]) {
    if (typeof source !== "string") continue;
    const gguf = parseGgufReference(source)?.path;
    const isPath = gguf || isAbsolute(source) || /^[.~]/.test(source);
    if (isPath && !existsSync(expandHome(source)))
      throw invalid(`--${kebabCase(String(name))}`, "must be a hub id, or a path that exists", source);
    if (gguf) await readGgufMetadata(gguf);
  }
}
