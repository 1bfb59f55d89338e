import { create } from "@bufbuild/protobuf";
import { z } from "zod";
import { parseWith } from "../../common/parse-with.js";
import { invalid, unsupported } from "../../common/stator-error.js";
import { type Start, StartSchema } from "../../gen/stator/v1/generate_pb.js";
import type { JsonBody } from "../../http/json.js";
import { startOfTokens } from "../../rpc/models.js";
import { countRoute, type ParsedCount, unaryRoute } from "../count-route.js";
import type { Dialect } from "../dialect.js";
import { errorBody } from "../openai/error-body.js";
import { parseChatRequest, tokenList } from "../openai/parse-request.js";

const tokenizeBody = z.object({
  model: z.string().nullish(),
  prompt: z.string().nullish(),
  messages: z.unknown().optional(),
  add_special_tokens: z.boolean().nullish(),
  return_token_strs: z.boolean().nullish(),
});

const detokenizeBody = z.object({ model: z.string().nullish(), tokens: tokenList });

/** vLLM's routes for tokens. */
export const TOKENIZE: Dialect = {
  errorBody,
  routes: (backend) => ({
    "/tokenize": countRoute(backend, parseTokenize),
    "/detokenize": unaryRoute(
      backend.requests,
      ({ value }) => {
        const { model, tokens } = parseWith(detokenizeBody, value, "the body");
        return { start: startOfTokens(model ?? "", tokens), fieldNames: () => ({ token_ids: "tokens" }) };
      },
      async ({ start }, { signal, caller }) => ({ prompt: await backend.detokenize(start, signal, caller) }),
    ),
  }),
};

type Fields = z.output<typeof tokenizeBody>;
type Prompt = Pick<ParsedCount, "start" | "fieldNames">;

function parseTokenize(body: JsonBody): ParsedCount {
  const fields = parseWith(tokenizeBody, body.value, "the body");
  return {
    ...(fields.messages == null ? { start: startOfText(fields), fieldNames: () => ({}) } : parseChat(fields, body)),
    withStrings: fields.return_token_strs ?? false,
    respond: ({ tokens, tokenStrings, contextLength }) => ({
      count: tokens.length,
      max_model_len: contextLength,
      tokens,
      token_strs: tokenStrings ?? null,
    }),
  };
}

function startOfText({ model, prompt, add_special_tokens: addsSpecialTokens }: Fields): Start {
  if (prompt == null) throw invalid("prompt", "must be a string, unless there are messages", prompt);
  return create(StartSchema, {
    model: model ?? "",
    input: { case: "text", value: prompt },
    omitSpecialTokens: addsSpecialTokens === false,
  });
}

/** It is read as a chat completion, so that the same body gives the same prompt on both routes. */
function parseChat({ prompt, add_special_tokens: addsSpecialTokens }: Fields, body: JsonBody): Prompt {
  if (prompt) throw invalid("prompt", "must be left out beside messages", prompt);
  // The template writes them, and no request that generates gets any more.
  if (addsSpecialTokens) throw unsupported("add_special_tokens", true);
  const { starts, fieldNames } = parseChatRequest(body);
  return { start: starts[0]!, fieldNames };
}
