import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { invalid } from "../../common/stator-error.js";
import { sendJson } from "../../http/json.js";
import type { HttpRoutes } from "../../http/types.js";
import { generates } from "../../request/model-kinds.js";
import type { Caller } from "../../rpc/admission.js";
import type { ListedModel } from "../../rpc/models.js";
import type { Backend } from "../dialect.js";
import { modelRoute } from "../model-route.js";

const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(1000).default(20),
  after_id: z.string().optional(),
  before_id: z.string().optional(),
});

export function modelRoutes(backend: Backend): HttpRoutes {
  const createdAt = new Date().toISOString();
  const describe = ({ name, contextLength }: ListedModel): { id: string } & Record<string, unknown> => ({
    type: "model",
    id: name,
    display_name: name,
    created_at: createdAt,
    lifecycle: "active",
    max_input_tokens: contextLength || null,
    max_tokens: contextLength || null,
    capabilities: null,
  });
  const models = (caller: Caller): { id: string }[] =>
    backend.models(undefined, caller).filter(generates).map(describe);
  return {
    "/v1/models": {
      method: "GET",
      serve: ({ url = "" }, response, { caller }) => sendJson(response, 200, pageOf(models(caller), url)),
    },
    "/v1/models/": modelRoute(backend, describe),
  };
}

function pageOf(models: readonly { id: string }[], url: string): object {
  const query = parseWith(pageQuery, Object.fromEntries(new URLSearchParams(url.split("?")[1])), "the query");
  const indexOf = (cursor: "after_id" | "before_id"): number => {
    const index = models.findIndex(({ id }) => id === query[cursor]);
    if (index < 0) throw invalid(cursor, "must be the id of a model", query[cursor]);
    return index;
  };
  const range = models.slice(
    query.after_id ? indexOf("after_id") + 1 : 0,
    query.before_id ? indexOf("before_id") : undefined,
  );
  const data = query.before_id ? range.slice(-query.limit) : range.slice(0, query.limit);
  return {
    data,
    has_more: data.length < range.length,
    first_id: data[0]?.id ?? null,
    last_id: data.at(-1)?.id ?? null,
  };
}
