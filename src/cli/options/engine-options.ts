import { readFileSync } from "node:fs";
import { split } from "shlex";
import { z } from "zod";
import { splitList } from "../../common/comma-list.js";
import { Code, invalid, messageOf, orFail, StatorError } from "../../common/stator-error.js";
import type { EngineTraits } from "../../engine/engine.js";
import type { EngineAddress } from "../../engine/outside/outside-engine.js";
import { parseGgufReference } from "../../model/gguf-reference.js";
import type { LaunchOptions } from "../../worker/engines/definition.js";
import { ENGINE_NAMES, ENGINES, type EngineName } from "../../worker/engines/table.js";
import { checkLoraOptions, type LoraValues } from "./lora-options.js";
import { inGroup, kebabCase, option, type Values } from "./option-spec.js";

/** The key has no flag, because `up` passes options to its children as flags, and `ps` would show it. */
const KEY_VARIABLE = "STATOR_ENGINE_API_KEY";
const text = z.string().min(1).optional();
const list = { list: true };
const enginesThat = (trait: keyof EngineTraits): string =>
  ENGINE_NAMES.filter((name) => ENGINES[name][trait])
    .join(", ")
    .replace(/, (?=\w+$)/, " or ");

/** Each names one engine's port. `up` deals a list of them to its workers. */
const ADDRESS_OPTIONS = {
  engineUrl: option(text, "url", `where ${enginesThat("isOutside")} listens; with \`up\`, one for each worker`, list),
  engineEvents: option(text, "tcp://host:port", "the engine's KV events (default: where it says that they are)", list),
  engineReplay: option(text, "tcp://host:port", "with --engine-events, the replay socket", list),
};
export const ADDRESS_NAMES = Object.keys(ADDRESS_OPTIONS) as (keyof typeof ADDRESS_OPTIONS)[];

export const OUTSIDE_ENGINE_OPTIONS = inGroup("outside", {
  ...ADDRESS_OPTIONS,
  launch: option(
    z.boolean().default(false),
    "",
    `start the server of ${enginesThat("isLaunchable")} too, and keep it running`,
  ),
  engineArgs: option(text, "words", "with --launch, more arguments for the server, quoted as in a shell"),
  engineCommand: option(text, "words", "with --launch, the program to run in place of the usual one"),
  tokenizer: option(
    text,
    "id|folder",
    "for an outside engine, where the tokenizer and template are (default: --model)",
  ),
  overflow: option(
    z.boolean().default(false),
    "",
    `with ${enginesThat("takesText")}, take requests only while the model's other workers are busy or gone`,
  ),
  engineApiKeyFile: option(text, "path", `a file that holds the engine's API key (default: ${KEY_VARIABLE})`),
});

const NEEDED_TRAITS = { launch: "isLaunchable", tokenizer: "isOutside", overflow: "takesText" } as const;

type EngineValues = Partial<Values<typeof OUTSIDE_ENGINE_OPTIONS>> &
  LoraValues & {
    model?: string;
    samplingDefault?: string | undefined;
    threads?: number | undefined;
    role?: string;
    task?: string;
    dataParallelSize?: number;
  };

/** A GGUF model needs llama-server, which is launched unless it has a URL. */
export function impliedByModel({ model = "", engine = "onnx", engineUrl }: EngineValues): {
  engine?: EngineName;
  launch?: boolean;
} {
  const isForLlamaServer = parseGgufReference(model) && (engine === "onnx" || engine === "llamacpp");
  return isForLlamaServer ? { engine: "llamacpp", ...(!engineUrl && { launch: true }) } : {};
}

export function launchOptionsOf(values: EngineValues, environment = process.env): LaunchOptions | undefined {
  const { launch, engineCommand, engineArgs = "", role, threads } = values;
  if (!launch) return undefined;
  const args = wordsOf("--engine-args", engineArgs);
  const address = args.find((word) => /^--(host|port)(=|$)/.test(word));
  if (address) throw invalid("--engine-args", "must leave the server's address to the worker", address);
  return {
    command: engineCommand ? wordsOf("--engine-command", engineCommand) : undefined,
    args,
    apiKey: apiKeyOf(values, environment),
    kvRole: role === "prefill" || role === "decode" ? role : undefined,
    setsThreads: threads !== undefined,
  };
}

/** Undefined for an engine that runs inside the worker, or that it launches. */
export function engineAddressOf(values: EngineValues, environment = process.env): EngineAddress | undefined {
  checkEngineOptions(values);
  const { engineUrl, engineEvents: events, engineReplay: replay } = values;
  if (!engineUrl) return undefined;
  // An OpenAI client's base URL ends in /v1, and is an easy thing to paste.
  const url = engineUrl.replace(/(\/v1)?\/*$/, "");
  const isBaseUrl = ENGINES[values.engine!].takesText && new URL(engineUrl).pathname !== "/";
  return {
    url,
    ...(isBaseUrl && { baseUrl: engineUrl.replace(/\/+$/, "") }),
    apiKey: apiKeyOf(values, environment),
    events,
    replay,
  };
}

function apiKeyOf({ engineApiKeyFile: file }: EngineValues, environment: NodeJS.ProcessEnv): string | undefined {
  const apiKey = (file ? readKey(file) : environment[KEY_VARIABLE])?.trim() || undefined;
  if (apiKey && !/^[ -~]+$/.test(apiKey)) throw refusal("the engine's API key must be one line of ASCII");
  return apiKey;
}

function wordsOf(flag: string, line: string): string[] {
  return orFail(Code.InvalidArgument, `${flag} must be quoted as in a shell`, () => split(line));
}

/** Checks one worker's options against its engine's traits. */
export function checkEngineOptions(values: EngineValues): void {
  const { engine, engineUrl, engineEvents, engineReplay, task } = values;
  const traits: EngineTraits = engine ? ENGINES[engine] : {};
  checkLoraOptions(values);
  if (engineUrl) checkUrls(engineUrl);
  for (const name of ADDRESS_NAMES.filter((each) => values[each])) {
    const [flag, value] = [`--${kebabCase(name)}`, values[name]!];
    const needed = name === "engineUrl" ? "isOutside" : "hasEventSockets";
    if (!traits[needed]) throw invalid("--engine", `must be ${enginesThat(needed)} with ${flag}`, engine);
    if (splitList(value).length !== 1) throw invalid(flag, "must be one address on a worker", value);
    if (name !== "engineUrl" && !/^(tcp:\/\/[^\s*]+:\d+|ipc:\/\/.+)$/.test(value))
      throw invalid(flag, "must be tcp://HOST:PORT or ipc://PATH", value);
  }
  for (const [name, needed] of Object.entries(NEEDED_TRAITS)) {
    if (values[name as keyof typeof NEEDED_TRAITS] && !traits[needed])
      throw invalid("--engine", `must be ${enginesThat(needed)} with --${name}`, engine);
  }
  const lacksTask = task === "rerank" || (task === "embed" && !traits.isOutside);
  if (lacksTask && engine && !ENGINES[engine].loadEmbedding)
    throw invalid(
      "--task",
      `must be ${traits.isOutside ? "auto, generate or embed" : "auto or generate"} with --engine ${engine}`,
      task,
    );
  if (values.samplingDefault && traits.takesText)
    throw refusal(`--sampling-default does not apply to --engine ${engine}: set the defaults on its server`);
  if ((values.engineArgs || values.engineCommand) && !values.launch)
    throw refusal("--engine-args and --engine-command need --launch");
  if (!traits.isOutside) return;
  if (values.launch && engineUrl) throw refusal("give either --launch or --engine-url, not both");
  if (!engineUrl && !values.launch)
    throw refusal(`--engine ${engine} needs --engine-url${traits.isLaunchable ? ", or --launch" : ""}`);
  if (values.launch && engine === "llamacpp" && !parseGgufReference(values.model ?? ""))
    throw refusal("to launch llama-server, give a --model that is FILE.gguf or OWNER/REPOSITORY:QUANTIZATION");
  launchOptionsOf({ ...values, engineApiKeyFile: undefined }, {});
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
