import { describe, expect, test } from "vitest";
import { CONTEXT_EXCEEDED, Code, StatorError } from "../../../src/common/stator-error.js";
import { RESPONSES_BODIES } from "../../fuzz/responses-bodies.js";
import { lacksSpec, loadSpec } from "../openai/openai-spec.js";
import { finish, refusal, SCORED_ANSWER, TOOL_ANSWER } from "../openai/stub-edge.js";
import { CUSTOM_ANSWER, crm, patch, responsesEdge, weather } from "./responses-edge.js";

describe.skipIf(lacksSpec)("OpenAI's schema", () => {
  // The file lacks the one code that Codex waits for.
  const { faults, propertiesOf } = loadSpec((schemas) => schemas.ResponseErrorCode.enum.push(CONTEXT_EXCEEDED));
  const eventFaults = (events) => events.flatMap((event) => faults("ResponseStreamEvent", event));
  const tools = [weather, patch, crm, { type: "web_search" }];
  const picture = { role: "user", content: [{ type: "input_image", image_url: "data:,a" }] };

  test.each([
    ["an empty answer", [{ finish: finish() }], { input: [picture] }],
    ["reasoning, text and calls", TOOL_ANSWER, { tools, include: ["reasoning.encrypted_content"] }],
    ["a custom call in a namespace", CUSTOM_ANSWER, { tools, tool_choice: "required" }],
    ["a scored answer that is cut short", SCORED_ANSWER, { top_logprobs: 2 }],
    ...RESPONSES_BODIES.map((body, index) => [`request ${index} of the fuzz`, undefined, body]),
  ])(
    "takes %s: whole, streamed and as the input of a later turn",
    async (_, script, body) => {
      const { create, stream, url } = await responsesEdge(script);
      const response = await create({ ...body, stream: false, store: true });
      expect(faults("Response", response)).toEqual([]);
      expect(eventFaults(await stream(body))).toEqual([]);
      const { id } = await create({ previous_response_id: response.id });
      expect(faults("ResponseItemList", await (await fetch(`${url}/${id}/input_items`)).json())).toEqual([]);
    },
    60_000,
  );

  test("takes every failure within a stream, and does not take just anything", async () => {
    const { stream, url } = await responsesEdge(async function* ({ maxTokens }) {
      yield { text: "x" };
      throw new StatorError(maxTokens, "failed");
    });
    for (const max_output_tokens of [Code.InvalidArgument, Code.ResourceExhausted, Code.Aborted])
      expect(eventFaults(await stream({ max_output_tokens }))).toEqual([]);
    expect(faults("ErrorResponse", await (await fetch(`${url}/resp_none`)).json())).toEqual([]);
    expect(eventFaults([{ type: "response.created", sequence_number: 0, response: {} }])).not.toEqual([]);
  });

  /** These have no bearing on the answer. `max_tool_calls` counts only hosted tools. */
  const WITHOUT_EFFECT = /^(user|safety_identifier|service_tier|max_tool_calls|stream_options|prompt_cache_\w+)$/;

  test("has no property of a request that is ignored by oversight, and null is absent for each", async () => {
    const edge = await responsesEdge();
    const send = (body) => edge.send(body, { headers: { "x-request-id": "same" } });
    const names = propertiesOf("CreateResponse").filter((name) => name !== "input");
    await send({});
    await send(Object.fromEntries(names.map((name) => [name, null])));
    expect(edge.starts).toEqual([edge.starts[0], edge.starts[0]]);
    for (const name of names.filter((each) => !WITHOUT_EFFECT.test(each))) {
      const response = await send({ [name]: [[]] });
      expect(response.headers.get("x-stator-ignored") ?? (await refusal(response)).param).toContain(name);
    }
  });
});
