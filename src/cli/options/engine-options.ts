import { readFileSync } from "node:fs";
import { z } from "zod";
import { Code, invalid, messageOf, StatorError } from "../../common/stator-error.js";
import { splitList } from "../../discovery/open-registry.js";
import type { EngineTraits } from "../../engine/engine.js";
import type { EngineAddress } from "../../engine/outside/outside-engine.js";
import { ENGINE_NAMES, ENGINES, type EngineName } from "../../worker/engines/table.js";
import { kebabCase, option, type Values } from "./option-spec.js";

/** The key has no flag, because `up` passes options to its children as flags, and `ps` would show it. */
const KEY_VARIABLE = "STATOR_ENGINE_API_KEY";
const text = z.string().min(1).optional();
const list = { list: true };
const enginesThat = (trait: keyof EngineTraits): string =>
  ENGINE_NAMES.filter((name) => ENGINES[name][trait]).join(" or ");

/** Each names one engine's port. `up` deals a list of them to its workers. */
const ADDRESS_OPTIONS = {
  engineUrl: option(text, "url", `where ${enginesThat("isOutside")} listens; with \`up\`, one for each worker`, list),
  engineEvents: option(text, "tcp://host:port", "vLLM's KV events (default: where vLLM says that they are)", list),
  engineReplay: option(text, "tcp://host:port", "with --engine-events, vLLM's replay socket", list),
};
export const ADDRESS_NAMES = Object.keys(ADDRESS_OPTIONS) as (keyof typeof ADDRESS_OPTIONS)[];

export const OUTSIDE_ENGINE_OPTIONS = {
  ...ADDRESS_OPTIONS,
  engineApiKeyFile: option(text, "path", `a file that holds the engine's API key (default: ${KEY_VARIABLE})`),
};

type EngineValues = Partial<Values<typeof OUTSIDE_ENGINE_OPTIONS>> & {
  engine?: EngineName;
  role?: string;
  task?: string;
  dataParallelSize?: number;
};

/** Undefined for an engine that runs inside the worker. */
export function engineAddressOf(values: EngineValues, environment = process.env): EngineAddress | undefined {
  checkEngineOptions(values);
  const { engineUrl, engineEvents: events, engineReplay: replay, engineApiKeyFile: file } = values;
  if (!engineUrl) return undefined;
  const apiKey = (file ? readKey(file) : environment[KEY_VARIABLE])?.trim() || undefined;
  if (apiKey && !/^[ -~]+$/.test(apiKey)) throw refusal("the engine's API key must be one line of ASCII");
  // An OpenAI client's base URL ends in /v1, and is an easy thing to paste.
  return { url: engineUrl.replace(/(\/v1)?\/*$/, ""), apiKey, events, replay };
}

/** Checks one worker's options against its engine's traits. */
export function checkEngineOptions(values: EngineValues): void {
  const { engine, engineUrl, engineEvents, engineReplay, task } = values;
  const traits: EngineTraits = engine ? ENGINES[engine] : {};
  if (engineUrl) checkUrls(engineUrl);
  for (const name of ADDRESS_NAMES.filter((each) => values[each])) {
    const [flag, value] = [`--${kebabCase(name)}`, values[name]!];
    const needed = name === "engineUrl" ? "isOutside" : "hasEventSockets";
    if (!traits[needed]) throw invalid("--engine", `must be ${enginesThat(needed)} with ${flag}`, engine);
    if (splitList(value).length !== 1) throw invalid(flag, "must be one address on a worker", value);
    if (name !== "engineUrl" && !/^(tcp:\/\/[^\s*]+:\d+|ipc:\/\/.+)$/.test(value))
      throw invalid(flag, "must be tcp://HOST:PORT or ipc://PATH", value);
  }
  if ((task === "embed" || task === "rerank") && engine && !ENGINES[engine].loadEmbedding)
    throw invalid("--task", `must be auto or generate with --engine ${engine}`, task);
  if (!traits.isOutside) return;
  if (!engineUrl) throw refusal(`--engine ${engine} needs --engine-url`);
  if (engineReplay && !engineEvents) throw refusal("--engine-replay needs --engine-events");
  if ((values.dataParallelSize ?? 1) > 1)
    throw invalid(
      "--data-parallel-size",
      `must be 1 with ${engine}: run a worker for each server`,
      values.dataParallelSize,
    );
  if (!traits.movesKv && (values.role ?? "worker") !== "worker")
    throw invalid("--role", `must be worker with ${engine}, which cannot move its KV`, values.role);
}

/** Its errors never show a password. */
export function checkUrls(urls: string): void {
  if (urls.includes("@")) throw refusal(`--engine-url must hold no password: give a key in ${KEY_VARIABLE}`);
  const wrong = splitList(urls).find((url) => !/^https?:\/\/[^?#]+$/.test(url) || !URL.canParse(url));
  if (wrong !== undefined) throw invalid("--engine-url", "must be an http:// or https:// URL", wrong);
}

function readKey(file: string): string {
  try {
    return readFileSync(file, "utf8");
  } catch (error) {
    throw refusal(`cannot read --engine-api-key-file: ${messageOf(error)}`);
  }
}

function refusal(message: string): StatorError {
  return new StatorError(Code.InvalidArgument, message);
}
