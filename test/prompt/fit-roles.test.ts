import { expect, test } from "vitest";
import { fitRoles } from "../../src/prompt/fit-roles.js";
import { roleRulesOf } from "../../src/prompt/role-rules.js";
import { modelOf, promptOf } from "../support/chats.js";

const TURN =
  "[{{ turn.role }}]{{ turn.content }}{% for call in turn.tool_calls %}{{ call.function.arguments.key }}{% endfor %}";
const each = (body: string) => `{% for turn in messages %}${body}{% endfor %}`;
const refuseIf = (condition: string) => `{{ raise_exception('No') if ${condition} }}`;
const IS_LATE = "turn.role == 'system' and not loop.first";

const TEMPLATES = {
  "takes any order": each(TURN),
  refuses: each(refuseIf(IS_LATE) + TURN),
  drops: each(`{% if not (${IS_LATE}) %}${TURN}{% endif %}`),
  hoists:
    each(`{% if turn.role == 'system' %}${TURN}{% endif %}`) + each(`{% if turn.role != 'system' %}${TURN}{% endif %}`),
  alternates: each(
    refuseIf(`(${IS_LATE}) or (turn.role == 'user' and not loop.first and loop.previtem.role in ['user', 'tool'])`) +
      TURN,
  ),
  "has no system": each(refuseIf("turn.role == 'system'") + TURN),
};

const CHAT = [
  { role: "system", content: "A" },
  { role: "system", content: "B" },
  { role: "user", content: "C" },
  { role: "system", content: "D" },
  { role: "assistant", toolCalls: [{ id: "a", name: "look", arguments: '{"key":"E"}' }] },
  { role: "system", content: "F" },
  { role: "tool", toolCallId: "a", content: "G" },
  { role: "system", content: "H" },
];

test.each([
  ["takes any order", "[system]A[system]B[user]C[system]D[assistant]E[system]F[tool]G[system]H"],
  ["refuses", "[system]A+B[user]C[user]D[assistant]E[tool]F+G[user]H"],
  ["drops", "[system]A+B[user]C[user]D[assistant]E[tool]F+G[user]H"],
  ["hoists", "[system]A[system]B[user]C[user]D[assistant]E[tool]F+G[user]H"],
  ["alternates", "[system]A+B[user]C+D[assistant]E[tool]F+G+H"],
  ["has no system", "[user]A[user]B[user]C[user]D[assistant]E[tool]F+G[user]H"],
])("system messages stay in place in a template that %s", (kind, prompt) => {
  expect(promptOf(modelOf(TEMPLATES[kind]), { messages: CHAT }).prompt).toBe(prompt.replaceAll("+", "\n\n"));
});

test("a template that needs a variable gets the chat as it is", () => {
  const model = modelOf(refuseIf("not style") + each(TURN));
  const { prompt } = promptOf(model, { messages: CHAT.slice(0, 4), templateVariables: '{"style":1}' });
  expect(prompt).toBe("[system]A[system]B[user]C[system]D");
});

test("a picture joins the user's message, and never a result", () => {
  const rules = roleRulesOf(modelOf(TEMPLATES.alternates).text.chatTemplate({ hasTools: true }), { hasTools: true });
  const picture = { role: "user", content: [{ type: "image" }] };
  const result = { role: "tool", content: "G" };
  expect(fitRoles([result, picture, { role: "system", content: "H" }], rules)).toEqual([
    result,
    { role: "user", content: [{ type: "image" }, { type: "text", text: "H" }] },
  ]);
});
