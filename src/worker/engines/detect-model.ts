import { existsSync } from "node:fs";
import { z } from "zod";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import { EngineHttp } from "../../engine/outside/engine-http.js";
import { parseGgufReference } from "../../model/gguf-reference.js";
import type { LoadHooks, ModelOptions } from "./definition.js";
import { untilAnswered } from "./until-answered.js";

/** The `--model` that stands for whichever the server at `--engine-url` serves. */
export const DETECT = "detect";

const Models = z.object({
  data: z.array(z.object({ id: z.string(), root: z.string().nullish(), parent: z.string().nullish() })).nullable(),
});
const ModelPath = z.object({ model_path: z.string() });
/** Where a server that does not say so in its list of models tells what it loaded. */
const PATH_ROUTES: Record<string, string> = { llamacpp: "/props", sglang: "/model_info" };
const HUB_ID = /^\w[\w.-]*\/\w[\w.-]*$/;
const MAX_LISTED = 20;

export interface ServedModel {
  /** The server's name for it. */
  name: string;
  /** A path on this host or a hub id, if the server names one. */
  files: string | undefined;
}

/** What `--model` says, or else what the server does. It waits for as long as the server is away. */
export async function detectModel(serverName: string, options: ModelOptions, hooks: LoadHooks): Promise<ServedModel> {
  const { model, outside, engine = "" } = options;
  if (model !== DETECT || !outside) return { name: model, files: model };
  const { url, baseUrl = `${url}/v1`, apiKey } = outside;
  const [api, root] = [new EngineHttp(serverName, baseUrl, apiKey), new EngineHttp(serverName, url, apiKey)];
  const ask = (why: string): StatorError => needsModel(`${serverName} at ${url} ${why}`);
  return untilAnswered(root, hooks, {}, async () => {
    const { data } = await api.json(Models, "/models").catch((error) => {
      throw StatorError.from(error).code === Code.NotFound ? ask(`has no list of models at ${baseUrl}/models`) : error;
    });
    // One with a parent is an adapter.
    const bases = (data ?? []).filter(({ parent }) => !parent);
    const [only] = bases;
    if (!only) throw ask("lists no model");
    const names = bases.slice(0, MAX_LISTED).map(({ id }) => quote(id));
    if (bases.length > 1) throw ask(`serves ${bases.length} models, such as ${names.join(", ")}`);
    const route = PATH_ROUTES[engine];
    const loaded = route ? (await root.json(ModelPath, route)).model_path : (only.root ?? only.id);
    const isOnHub = (name: string): boolean => HUB_ID.test(name) && !parseGgufReference(name);
    return { name: only.id, files: existsSync(loaded) ? loaded : [loaded, only.id].find(isOnHub) };
  });
}

/** The `--model` of a worker that needs the model's tokenizer. */
export function filesOf({ name, files }: ServedModel, { tokenizer }: ModelOptions): string {
  if (files !== undefined || tokenizer) return files ?? name;
  const advice = "give its hub id, or a copy of its folder or GGUF file, to take the tokenizer from";
  throw needsModel(`the files of the engine's model ${quote(name)} are not on this host; ${advice}`);
}

function needsModel(why: string): StatorError {
  return new StatorError(Code.InvalidArgument, `--model is required, as ${why}`, { field: "--model" });
}
