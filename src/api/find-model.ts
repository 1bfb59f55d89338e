import { Code, quote, StatorError } from "../common/stator-error.js";

/** `name` is the end of a URL's path. Some clients escape the slash in a model's name, and some do not. */
export function findModel<Model extends { id: string }>(models: readonly Model[], name: string): Model {
  const model = models.find(({ id }) => [id, encodeURI(id), encodeURIComponent(id)].includes(name));
  if (model) return model;
  const known = models.map(({ id }) => quote(id)).join(", ") || "none";
  const message = `the model ${quote(name)} is not served; the models are ${known}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}
