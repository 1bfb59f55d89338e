import { unescape as decodePath } from "node:querystring";
import { getJson } from "../http/router.js";
import type { HttpRoute } from "../http/types.js";
import { findModel, type ListedModel, type ModelBackend } from "../rpc/models.js";

/** Gives the model that the rest of its path names. Some clients escape the slash in a name, and some do not. */
export function modelRoute(backend: ModelBackend, describe: (model: ListedModel) => object): HttpRoute {
  return getJson((name, caller) => describe(findModel(backend, decodePath(name), caller)));
}
