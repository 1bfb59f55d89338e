import { z } from "zod";
import { pace } from "../../common/pace.js";
import { parseWith } from "../../common/parse-with.js";
import { Code, invalid, quote, unsupported } from "../../common/stator-error.js";
import { HttpError } from "../../http/errors.js";
import { sendJson, sendJsonText } from "../../http/json.js";
import type { HttpRequest, HttpRoute, RouteContext } from "../../http/types.js";
import type { Item, Part } from "./items.js";
import { entriesThrough, type ResponseStore, type StoredTurn } from "./response-store.js";
import { withoutHosted } from "./tool-definitions.js";

const pageQuery = z.object({
  limit: z.coerce.number().int().min(1).max(100).default(20),
  order: z.enum(["asc", "desc"]).default("desc"),
  after: z.string().optional(),
});

/** The routes below `/v1/responses/`. */
export function storedRoutes(store: ResponseStore): HttpRoute[] {
  const find = async ({ rest, caller }: RouteContext, suffix = ""): Promise<{ turn: StoredTurn; json: string }> => {
    const id = rest.slice(0, rest.length - suffix.length);
    if (id.includes("/")) throw new HttpError(404, `there is no route ${quote(`/v1/responses/${rest}`)}`);
    await store.gather(caller, [id]);
    const stored = store.get(caller, id);
    if (!stored) throw store.missing(Code.NotFound, "response_id", id, "response_not_found");
    return stored;
  };
  const get: HttpRoute["serve"] = async (request, response, context) => {
    const query = queryOf(request);
    if (query.stream === "true") throw unsupported("stream", true);
    if (context.rest.endsWith("/input_items")) {
      const page = pageOf((await find(context, "/input_items")).turn, parseWith(pageQuery, query, "the query"));
      await pace(page.bytes / 200);
      return sendJson(response, 200, page.list);
    }
    const { json } = await find(context);
    await pace(json.length / 200);
    sendJsonText(response, 200, json);
  };
  const remove: HttpRoute["serve"] = async (_, response, context) => {
    const { id } = (await find(context)).turn;
    await store.delete(context.caller, id);
    sendJson(response, 200, { id, object: "response", deleted: true });
  };
  return [
    { method: "GET", serve: get },
    { method: "DELETE", serve: remove },
  ];
}

function queryOf({ url = "" }: HttpRequest): Record<string, string> {
  return Object.fromEntries(new URLSearchParams(url.split("?")[1]));
}

/** The input of a turn includes the turns before it. */
function pageOf(
  turn: StoredTurn,
  { limit, order, after }: z.output<typeof pageQuery>,
): { list: object; bytes: number } {
  const entries = [...entriesThrough(turn.previous), ...turn.entries.slice(0, turn.inputCount)];
  if (order === "desc") entries.reverse();
  // A client may have given two items one id. Going on from the last of them makes sure that paging ends.
  const from = after === undefined ? 0 : entries.findLastIndex(({ item }) => item.id === after) + 1;
  if (after !== undefined && from === 0) throw invalid("after", "must be the id of an input item", after);
  const page = entries.slice(from, from + limit);
  const list = {
    object: "list",
    data: page.map(({ item }) => toResource(item)),
    first_id: page[0]?.item.id ?? "",
    last_id: page.at(-1)?.item.id ?? "",
    has_more: from + limit < entries.length,
  };
  return { list, bytes: page.reduce((sum, { bytes }) => sum + bytes, 100 * entries.length) };
}

/** In the full form that OpenAI lists, whichever short one the client sent. */
function toResource(item: Item): object {
  const resource = { ...item, status: "completed" };
  switch (item.type) {
    case "message":
      return { ...resource, content: item.content.map((part) => toPart(part, item.role === "assistant")) };
    case "reasoning":
      return {
        ...resource,
        summary: (item.summary ?? []).map(({ text }) => ({ type: "summary_text", text })),
        content: item.content?.map(({ text }) => ({ type: "reasoning_text", text })),
      };
    case "function_call":
      return { ...resource, namespace: item.namespace ?? undefined, arguments: item.arguments ?? "" };
    case "custom_tool_call":
      return { ...resource, namespace: item.namespace ?? undefined };
    case "additional_tools":
      return { ...item, role: "developer", tools: withoutHosted(item.tools) };
    default:
      return { ...resource, call_id: item.call_id ?? "", output: item.output.map((part) => toPart(part, false)) };
  }
}

function toPart(part: Part, isOutput: boolean): object {
  if (part.type === "input_image") return { ...part, detail: "auto" };
  if (part.type === "refusal") return part;
  const { text } = part;
  return isOutput ? { type: "output_text", text, annotations: [], logprobs: [] } : { type: "input_text", text };
}
