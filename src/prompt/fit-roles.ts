import type { ChatMessage } from "./chat-template.js";
import { type Content, joined } from "./content-shapes.js";
import type { RoleRules } from "./role-rules.js";

/**
 * Keeps the text of each message at its place in the prompt, where the template would refuse, drop or move it. A system
 * message becomes the user's, and one that cannot be a turn of its own joins its neighbour. Moving it to the top
 * instead would change the prompt's prefix on every turn of an agent.
 */
export function fitRoles(messages: readonly ChatMessage[], rules: RoleRules): ChatMessage[] {
  const turns: { message: ChatMessage; contents: Content[] }[] = [];
  const leadingCount = messages.findIndex(({ role }) => role !== "system");
  const beforeResult = comesBeforeResult(messages);
  /** What goes at the head of the next result. */
  let waiting: Content[] = [];
  for (const [index, given] of messages.entries()) {
    const last = turns.at(-1);
    const isLeading = leadingCount < 0 || index < leadingCount;
    const isMisplaced = given.role === "system" && !takesSystem(rules, isLeading, beforeResult[index]!);
    if (isMisplaced && given.content === "" && messages.length > 1) continue;
    const message = isMisplaced ? { ...given, role: "user" } : given;
    const { role, content } = message;

    // A result can hold only text.
    const mayJoinResult =
      role === "user" && (typeof content === "string" || content.every(({ type }) => type === "text"));
    const needsResult = beforeResult[index]
      ? isMisplaced || !rules.userBeforeResult
      : last?.message.role === "tool" && (!rules.userAfterResult || (isMisplaced && !rules.userKeepsPrefix));
    if (mayJoinResult && needsResult) {
      (last?.message.role === "tool" ? last.contents : waiting).push(content);
    } else if (last && mustJoin(last.message, message, rules, isLeading)) {
      last.contents.push(content);
    } else {
      turns.push({ message, contents: [...waiting, content] });
      waiting = [];
    }
  }
  return turns.map(({ message, contents }) =>
    contents.length === 1 ? message : { ...message, content: joined(contents, "\n\n") },
  );
}

function takesSystem(rules: RoleRules, isLeading: boolean, isBeforeResult: boolean): boolean {
  if (isLeading) return rules.systemFirst;
  return rules.systemLater && (!isBeforeResult || rules.systemBeforeResult);
}

function mustJoin(last: ChatMessage, next: ChatMessage, rules: RoleRules, isLeading: boolean): boolean {
  if (last.role !== next.role || next.role === "tool" || last.tool_calls || next.tool_calls) return false;
  return next.role === "system" ? isLeading && !rules.systemSecond : !rules.repeats;
}

/** For each message, whether it stands between a call and one of its results. */
function comesBeforeResult(messages: readonly ChatMessage[]): boolean[] {
  const marks = messages.map(() => false);
  let since: number | undefined;
  for (const [index, { role, tool_calls }] of messages.entries()) {
    if (role === "assistant") since = tool_calls && index + 1;
    if (role !== "tool" || since === undefined) continue;
    marks.fill(true, since, index);
    since = index + 1;
  }
  return marks;
}
