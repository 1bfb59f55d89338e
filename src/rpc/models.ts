import { create } from "@bufbuild/protobuf";
import { pace } from "../common/pace.js";
import { Code, invalid, quote, StatorError } from "../common/stator-error.js";
import { type Start, StartSchema } from "../gen/stator/v1/generate_pb.js";
import type { ModelKind } from "../gen/stator/v1/model_card_pb.js";
import { ModelService } from "../gen/stator/v1/model_pb.js";
import type { ActiveRequests } from "./active-requests.js";
import { type Caller, PUBLIC_CALLER } from "./admission.js";
import { bind, type ServiceBinding } from "./service-binding.js";
import { runAdmitted } from "./unary-call.js";

/** A name that a request may give as its model. */
export interface ListedModel {
  name: string;
  /** 0 if its workers do not say. */
  contextLength: number;
  /** For an alias: the served name that it stands for. */
  aliasOf?: string;
  /** For an adapter: the served name of its base model. */
  parent?: string;
  kinds: ModelKind[];
  /** For a model that embeds: the length of its vectors, and the names of its prompts. */
  dimensions?: number;
  promptNames?: string[];
}

/** A request's prompt, as its workers would get it. */
export interface Tokenized {
  tokens: readonly number[];
  /** Each token as the vocabulary spells it, if that was asked for. */
  tokenStrings?: string[] | undefined;
  /** The name that the model is served under. */
  model: string;
  contextLength: number;
}

export interface TokenizeOptions {
  /** Asks for `tokenStrings`. */
  withStrings?: boolean | undefined;
  caller?: Caller | undefined;
}

/** What ModelService and the HTTP routes for models and tokens need of a gateway. */
export interface ModelBackend {
  requests: ActiveRequests;
  /** The served names that `caller` may use, and then exact aliases. `asked` is listed too if a pattern covers it. */
  models(asked?: string, caller?: Caller): ListedModel[];
  /** The prompt that Generate would make, even if it is past the context. */
  tokenize(start: Start, signal: AbortSignal, options?: TokenizeOptions): Promise<Tokenized>;
  /** The text of a start that `startOfTokens` made. */
  detokenize(start: Start, signal: AbortSignal, caller?: Caller): Promise<string>;
}

export function startOfTokens(model: string, ids: number[]): Start {
  return create(StartSchema, { model, input: { case: "tokens", value: { ids } } });
}

/** Throws NOT_FOUND unless `name` is a served name or an alias of one. */
export function findModel(backend: Pick<ModelBackend, "models">, name: string, caller?: Caller): ListedModel {
  const models = backend.models(name, caller);
  const model = models.find((listed) => listed.name === name);
  if (model) return model;
  const known = models.map((listed) => quote(listed.name)).join(", ") || "none";
  const message = `the model ${quote(name)} is not served; the models are ${known}`;
  throw new StatorError(Code.NotFound, message, { field: "model" });
}

export function modelBinding(backend: ModelBackend): ServiceBinding {
  return bind(ModelService, {
    listModels({ model }, call) {
      const caller = call.values.get(PUBLIC_CALLER);
      return { models: model ? [findModel(backend, model, caller)] : backend.models(undefined, caller) };
    },
    tokenize({ start, withTokenStrings: withStrings }, call) {
      if (!start) throw invalid("start", "is required", undefined);
      return runAdmitted(backend.requests, start, call, async ({ signal, caller }) => {
        const { tokens, tokenStrings = [], ...rest } = await backend.tokenize(start, signal, { withStrings, caller });
        // Serialising the response comes next.
        await pace((tokens.length + tokenStrings.length) / 5);
        return { ...rest, count: tokens.length, tokenIds: [...tokens], tokenStrings };
      });
    },
    detokenize({ model, tokenIds }, call) {
      const start = startOfTokens(model, tokenIds);
      return runAdmitted(backend.requests, start, call, async ({ signal, caller }) => ({
        text: await backend.detokenize(start, signal, caller),
      }));
    },
  });
}
