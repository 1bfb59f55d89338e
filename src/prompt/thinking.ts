import { type CallFormat, THINK } from "../answer/call-format.js";

export interface ThinkingRules extends Pick<CallFormat, "reasoning"> {
  /** Whether a constraint would leave no room for a think block, since it applies from the first token. */
  bindsAtOnce: boolean;
  /** Whether it can be made to wait for the end of the block, which must be one token. */
  canWait: boolean;
}

/**
 * Renders a prompt, and says whether it ends inside a think block. Under a constraint the choice to think cannot be
 * left to the model, so the prompt either opens the block or has none to come.
 */
export function renderWithThinking(
  render: (variables: Record<string, unknown>) => string,
  variables: Record<string, unknown>,
  { bindsAtOnce, canWait, reasoning: { open, close } = THINK }: ThinkingRules,
): { prompt: string; isOpen: boolean } {
  const isWanted = canWait && !!variables.enable_thinking;
  const prompt = render(bindsAtOnce ? { ...variables, enable_thinking: isWanted } : variables);
  const end = prompt.trimEnd();
  const isOpen = end.endsWith(open);
  if (!bindsAtOnce) return { prompt, isOpen };
  if (isOpen && !canWait) return { prompt: `${end}\n\n${close}\n\n`, isOpen: false };
  if (!isOpen && isWanted && !end.endsWith(close)) return { prompt: `${prompt}${open}\n`, isOpen: true };
  return { prompt, isOpen };
}
