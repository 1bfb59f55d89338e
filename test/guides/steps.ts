import { marked } from "marked";

/** One code block of a guide. docs/guides/README.md tells what its first line may say. */
export interface Step {
  text: string;
  /** Where to save `text`. Without it, `text` is a shell script. */
  file?: string;
  host?: string;
  isServer: boolean;
  needsGpu: boolean;
  /** The `text` block that follows. */
  output?: string;
}

export function stepsOf(page: string): Step[] {
  const steps: Step[] = [];
  for (const token of marked.lexer(page)) {
    if (token.type !== "code") continue;
    const { lang, text } = token;
    const comment = /^# (.*)/.exec(text)?.[1] ?? "";
    const file = /^Save as (\S+)$/.exec(comment)?.[1];
    if (lang === "text") steps.at(-1).output = text;
    else if (lang !== "sh" && !file) throw new Error(`this block is neither a command nor a file:\n${text}`);
    else {
      steps.push({
        text: `${text}\n`,
        file,
        host: /^On ([\d.]+\d)/.exec(comment)?.[1],
        isServer: comment.includes("Leave this running"),
        needsGpu: comment.includes("Needs a GPU"),
      });
    }
  }
  return steps;
}

/** Whether `output` has each line of `expected` as a whole line, in order. `…` is any text, and spacing is free. */
export function shows(output: string, expected = ""): boolean {
  const linesOf = (text: string): string[] => text.split("\n").map((line) => line.trim().replace(/\s+/g, " "));
  const lines = linesOf(output);
  let next = 0;
  return linesOf(expected)
    .filter(Boolean)
    .every((line) => {
      const pieces = line.split("…").map((piece) => piece.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
      const pattern = new RegExp(`^${pieces.join(".*")}$`);
      next = lines.findIndex((each, index) => index >= next && pattern.test(each)) + 1;
      return next > 0;
    });
}
