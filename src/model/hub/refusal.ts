import type { Response } from "undici";
import { Code, quote, StatorError } from "../../common/stator-error.js";
import type { ModelReference } from "./model-reference.js";
import type { HubSettings } from "./settings.js";

/** Turns the hub's "no" into what the user can do about it. */
export function refusal(response: Response, { id, revision }: ModelReference, settings: HubSettings): StatorError {
  const { status, headers } = response;
  const { endpoint, token } = settings;
  const reason = headers.get("x-error-code");
  const error = (code: Code, message: string): StatorError => new StatorError(code, message, { field: "model" });
  const useToken = token
    ? "check that your token (HF_TOKEN, or the stored login) is valid and may read it"
    : "set HF_TOKEN to a token that may read it";

  if (reason === "GatedRepo") {
    return error(
      Code.PermissionDenied,
      `The model ${id} is gated. Ask for access at ${endpoint}/${id}, and ${useToken}.`,
    );
  }
  if (reason === "RevisionNotFound") {
    return error(
      Code.NotFound,
      `The model ${id} has no revision ${quote(revision)}. Choose a branch, a tag or a commit at ${endpoint}/${id}.`,
    );
  }
  // The hub gives the same answer for a private model and for none, with a 401 if there is no token.
  if (reason === "RepoNotFound" || status === 404 || (status === 401 && !token)) {
    const model = revision === "main" ? id : `${id}@${revision}`;
    return error(
      Code.NotFound,
      `The model ${model} is not a folder here and was not found at ${endpoint}. ` +
        `Check the spelling; if it is private, ${useToken}.`,
    );
  }
  const detail = headers.has("x-error-message") ? `: ${quote(headers.get("x-error-message"))}` : "";
  const refused = `${endpoint} refused the model ${id} (HTTP ${status}${detail}).`;
  if (status === 401 || status === 403) {
    return error(
      status === 401 ? Code.Unauthenticated : Code.PermissionDenied,
      `${refused} If it is gated or private, ${useToken}; otherwise a proxy or a mirror may be blocking it.`,
    );
  }
  return error(Code.Unavailable, `${refused} Check HF_ENDPOINT and the proxy settings.`);
}
