import type { HttpRoutes } from "../http/types.js";
import type { Backend, Dialect } from "./dialect.js";
import { OPENAI } from "./openai/dialect.js";

const DIALECTS: Dialect[] = [OPENAI];

/** The routes of every dialect, each with its dialect's error body. */
export function dialectRoutes(backend: Backend): HttpRoutes {
  const entries = DIALECTS.flatMap(({ routes, errorBody }) =>
    Object.entries(routes(backend)).map(([path, route]) => [path, { ...route, errorBody }]),
  );
  return Object.fromEntries(entries);
}
