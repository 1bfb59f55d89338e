import { expect, test } from "vitest";
import { ChatTemplate } from "../../src/prompt/chat-template.js";

const templateOf = (body: string) => new ChatTemplate(`{% for turn in messages %}${body}{% endfor %}`, {});
const PARTS = "{% for part in turn.content %}{{ part.text if part.type == 'text' else '<image>' }}{% endfor %}";
const text = (value: string) => ({ type: "text", text: value });

test("each role's content has the shape that the template needs", () => {
  const template = templateOf(`{% if turn.role == 'user' %}${PARTS}{% else %}[{{ turn.content }}]{% endif %}`);
  const messages = [
    { role: "system", content: [text("a"), text("b")] },
    { role: "user", content: "c" },
    { role: "assistant", content: "d" },
    { role: "user", content: [{ type: "image" }, text("e")] },
  ];
  expect(template.render(messages)).toBe("[a\nb]c[d]<image>e");
});

test("arguments are text for a template that adds them to a string", () => {
  const call = { id: "a", type: "function", function: { name: "f", arguments: { x: [1, null] } } };
  const template = templateOf("{% for call in turn.tool_calls %}{{ '>' + call.function.arguments }}{% endfor %}");
  expect(template.render([{ role: "assistant", content: "", tool_calls: [call] }])).toBe('>{"x": [1, null]}');
});

test("a tool is completed only for a template that Python would refuse without", () => {
  const tools = [{ type: "function", function: { name: "f" } }];
  const render = (source: string) => new ChatTemplate(source, {}).render([], { tools });
  expect(render("{{ tools[0].function | tojson }}")).toBe('{"name": "f"}');
  expect(render("{{ tools[0].function.parameters | tojson }}")).toBe('{"type": "object", "properties": {}}');
});

test("reasoning is empty for a template that demands it", () => {
  const template = templateOf("{{ raise_exception('No') if turn.reasoning_content is undefined }}{{ turn.content }}");
  expect(template.render([{ role: "assistant", content: "a" }])).toBe("a");
});

test("a refusal gives the template's own reason", () => {
  const template = templateOf("{{ turn.name.first }}{{ raise_exception('Roles must alternate') }}");
  expect(() => template.render([{ role: "user", content: "a" }])).toThrow("Roles must alternate");
});
