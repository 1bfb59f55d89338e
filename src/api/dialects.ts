import { withDefaults } from "../http/router.js";
import type { HttpRoute, HttpRoutes } from "../http/types.js";
import { ANTHROPIC } from "./anthropic/dialect.js";
import type { Backend, Dialect } from "./dialect.js";
import { EMBEDDINGS } from "./embeddings/dialect.js";
import { OPENAI } from "./openai/dialect.js";
import { RERANK } from "./rerank/dialect.js";
import { RESPONSES } from "./responses/dialect.js";
import { TOKENIZE } from "./tokenize/dialect.js";
import { TRANSCRIPTIONS } from "./transcriptions/dialect.js";

const DIALECTS: Dialect[] = [OPENAI, RESPONSES, ANTHROPIC, TOKENIZE, EMBEDDINGS, RERANK, TRANSCRIPTIONS];

/** The routes of every dialect, each with its dialect's error body. A shared path is the first's, unless claimed. */
export function dialectRoutes(backend: Backend): HttpRoutes {
  const merged: Record<string, HttpRoute[]> = {};
  for (const { routes, ...defaults } of DIALECTS)
    for (const [path, own] of Object.entries(withDefaults(routes(backend), defaults)))
      merged[path] = [...(merged[path] ?? []), ...own];
  return merged;
}
