import fc from "fast-check";
import { describe, expect, test } from "vitest";
import { ToolFormat } from "../../src/gen/stator/v1/model_card_pb.js";
import { modelOf, promptOf, TOOLS } from "../support/chats.js";
import { lacksTemplates, sourceOf, TEMPLATE_NAMES } from "../support/real-templates.js";

/** At each message of the user, Mistral's move the tools to it, and Qwen3.5's drops the empty think blocks before it. */
const REWRITES_HISTORY = /Mistral-(Nemo|Small)|Qwen3\.5/;
const NEEDS_TOOLS = /Hermes-3.*tool_use/;

/** A letter for each message: system, user, assistant, one call, two calls, and a result. */
function chatOf(shape: string, { thinks = false } = {}) {
  const unanswered: string[] = [];
  const messages = [...shape].map((letter, index) => {
    const content = `Text ${index}.`;
    if (letter === "r") return { role: "tool", content, toolCallId: unanswered.shift() };
    if (letter === "s" || letter === "u") return { role: letter === "s" ? "system" : "user", content };
    if (letter === "a") return { role: "assistant", content };
    const toolCalls = [
      { id: `call_${index}_a`, name: "weather", arguments: `{"city":"${content}"}` },
      ...(letter === "C" ? [{ id: `call_${index}_b`, name: "clock", arguments: "{}" }] : []),
    ];
    unanswered.push(...toolCalls.map(({ id }) => id));
    return { role: "assistant", toolCalls, reasoning: thinks ? "I should look it up." : "" };
  });
  return { messages, tools: TOOLS };
}

const anyOf = (...shapes: string[]) => fc.constantFrom(...shapes);
const opening = anyOf("u", "su", "ssu", "sssuu", "sus", "susu", "us");
const toolTurn = anyOf("cr", "crs", "crss", "csr", "Crr", "Crsr", "Csrrs");
const userTurn = anyOf("au", "asu", "aus", "ausu", "as", "cru", "crsu", "crus");

/** The prompt of each request that an agent sends on its way through `turns`. */
function promptsOf(model, turns: string[], changes = {}, options = {}): string[] {
  return turns.map((_, last) => {
    return promptOf(model, { ...chatOf(turns.slice(0, last + 1).join(""), options), ...changes }).prompt;
  });
}

function expectGrowth(prompts: string[]) {
  for (const [index, prompt] of prompts.slice(0, -1).entries()) {
    // What follows the last text is the end of a turn and the header of the next, which may open a think block.
    const earlier = prompt.slice(0, prompt.lastIndexOf("Text "));
    expect(prompts[index + 1].slice(0, earlier.length)).toBe(earlier);
  }
}

describe.skipIf(lacksTemplates).each(TEMPLATE_NAMES)("an agent's chat in %s", (name) => {
  // The date is no part of this test, and may change in the middle of it.
  const model = modelOf(sourceOf(name).replaceAll("strftime_now(", "'{}'.format("), { toolFormat: ToolFormat.HERMES });
  const anyTurns = fc.tuple(opening, fc.array(fc.oneof(toolTurn, userTurn), { minLength: 2, maxLength: 4 }));

  test("has each message once, in order", () => {
    const check = ([first, later]) => {
      const shape = first + later.join("");
      const texts = promptOf(model, chatOf(shape, { thinks: true })).prompt.match(/Text \d+\./g);
      expect(texts).toEqual([...shape].map((_, index) => `Text ${index}.`));
    };
    fc.assert(fc.property(anyTurns, check), { numRuns: 30 });
  });

  test("only grows while the agent thinks and calls tools", () => {
    const turns = fc.tuple(opening, fc.array(toolTurn, { minLength: 3, maxLength: 3 }));
    const check = ([first, later]) => expectGrowth(promptsOf(model, [first, ...later], {}, { thinks: true }));
    fc.assert(fc.property(turns, check), { numRuns: 10 });
  });

  test.skipIf(REWRITES_HISTORY.test(name))("only grows when the user speaks again", () => {
    fc.assert(
      fc.property(anyTurns, ([first, later]) => expectGrowth(promptsOf(model, [first, ...later]))),
      { numRuns: 10 },
    );
  });

  test.skipIf(NEEDS_TOOLS.test(name))("only grows without tools", () => {
    expectGrowth(promptsOf(model, ["us", "asu", "aus", "ausu", "as", "au"], { tools: [] }));
  });
});
