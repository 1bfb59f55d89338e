import type { ChatLayout, ChatMessage } from "./chat-template.js";
import { renderSample, sampleCall } from "./template-abilities.js";

/** The orders of roles that a template shows in place. It refuses the others, or drops or moves a message. */
export interface RoleRules {
  systemFirst: boolean;
  /** A second system message, right after the first. */
  systemSecond: boolean;
  systemLater: boolean;
  systemBeforeResult: boolean;
  userBeforeResult: boolean;
  userAfterResult: boolean;
  /** Whether a user's message after a result also leaves the earlier prompt as it was. Many drop reasoning then. */
  userKeepsPrefix: boolean;
  /** Two messages of the user, or of the assistant, in a row. */
  repeats: boolean;
}

type Step = "system" | "user" | "assistant" | "call" | "result";

const CALL_ID = "probe0000";

const known = { withTools: new WeakMap<ChatLayout, RoleRules>(), plain: new WeakMap<ChatLayout, RoleRules>() };

/** Found by rendering samples. It holds for every chat, so that a turn is laid out the same way whatever follows it. */
export function roleRulesOf(layout: ChatLayout, { hasTools }: { hasTools: boolean }): RoleRules {
  const cache = hasTools ? known.withTools : known.plain;
  const rules = cache.get(layout) ?? probe(layout, hasTools);
  cache.set(layout, rules);
  return rules;
}

function probe(layout: ChatLayout, hasTools: boolean): RoleRules {
  const render = (steps: Step[]): string =>
    renderSample(layout, steps.map(sampleOf), { add_generation_prompt: false, ...(!hasTools && { tools: null }) });
  const inPlace = (steps: Step[]): boolean => {
    const prompt = render(steps);
    const places = steps.map((_, index) => prompt.indexOf(`value${index}`));
    return places.every((place, index) => place > (places[index - 1] ?? -1));
  };
  const trip: Step[] = ["user", "call", "result"];
  const [showsTurns, showsTrips] = [inPlace(["user", "assistant", "user"]), inPlace(trip)];
  // Where even the ordinary order fails, the samples say nothing, and the chat is left as it is.
  const shows = (...steps: Step[]): boolean => !(steps.includes("call") ? showsTrips : showsTurns) || inPlace(steps);
  return {
    // Mistral Nemo puts it in the last message, and only if that is the user's.
    systemFirst: shows("system", "user") && (!hasTools || shows("system", ...trip)),
    systemSecond: shows("system", "system", "user"),
    systemLater: shows("user", "system", "assistant", "system", "user") && shows(...trip, "system"),
    systemBeforeResult: shows("user", "call", "system", "result"),
    userBeforeResult: shows("user", "call", "user", "result"),
    userAfterResult: shows(...trip, "user"),
    userKeepsPrefix: render([...trip, "user"]).startsWith(render(trip)),
    repeats: shows("user", "user", "assistant", "assistant", "user"),
  };
}

function sampleOf(step: Step, index: number): ChatMessage {
  const content = `value${index}`;
  if (step === "result") return { role: "tool", content, tool_call_id: CALL_ID, name: "probe" };
  if (step !== "call") return { role: step, content };
  const reasoning = { reasoning_content: "A thought", thinking: "A thought" };
  return { role: "assistant", content: "", ...reasoning, tool_calls: [sampleCall(CALL_ID, { key: content })] };
}
