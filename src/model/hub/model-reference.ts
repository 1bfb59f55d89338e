import { Code, quote, StatorError } from "../../common/stator-error.js";
import { isContainedPath } from "./contained-path.js";

export interface ModelReference {
  /** For example "Qwen/Qwen3-0.6B". */
  id: string;
  /** A branch, a tag or a commit. */
  revision: string;
}

const HUB_ID = /^(\w[\w.-]{0,95}\/)?\w[\w.-]{0,95}$/;
/** The hub forbids these; "--" would also let two ids share one cache folder. */
const FORBIDDEN_IN_ID = /--|\.\./;
const WEIGHTS_FILE = /\.safetensors$/;

/** Reads `id` or `id@revision`, once it is known not to name a folder. */
export function parseModelReference(model: string): ModelReference {
  const at = model.indexOf("@");
  const id = at < 0 ? model : model.slice(0, at);
  const revision = at < 0 ? "main" : model.slice(at + 1);
  if (!HUB_ID.test(id) || FORBIDDEN_IN_ID.test(id) || WEIGHTS_FILE.test(id)) {
    throw new StatorError(
      Code.InvalidArgument,
      `The model ${JSON.stringify(model)} is neither a folder nor a hub id. ` +
        'Give the folder that holds config.json, or an id such as "Qwen/Qwen3-0.6B".',
      { field: "model" },
    );
  }
  if (!isContainedPath(revision)) {
    throw new StatorError(
      Code.InvalidArgument,
      `The model ${id} cannot have the revision ${quote(revision)}. Put a branch, a tag or a commit after the "@".`,
      { field: "model" },
    );
  }
  return { id, revision };
}

export function isCommit(revision: string): boolean {
  return /^[0-9a-f]{40}$/.test(revision);
}
