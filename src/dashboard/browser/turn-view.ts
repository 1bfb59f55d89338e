import { type Answer, isLeftOut, type Turn } from "./conversation.js";
import { h, patch } from "./dom.js";
import { count, duration, number } from "./format.js";
import { markdown } from "./markdown.js";
import { pictureView } from "./pictures.js";

/** A question and its answer, with where that came from beneath it. */
export class TurnView {
  readonly element: HTMLElement;
  readonly #answer = h("article", { class: "answer" });

  constructor(readonly turn: Turn) {
    const { text, pictures } = turn.question;
    const question = h("div", { class: "question" }, ...pictures.map(pictureView), text && h("p", {}, text));
    this.element = h("div", { class: "turn" }, question, this.#answer);
    this.draw();
  }

  /** `wait` says why an answer has not begun. */
  draw(wait?: string): void {
    const { answer } = this.turn;
    const { state, text, reasoning, problem, workers } = answer;
    const hasBegun = answer.firstTokenMs !== undefined;
    const parts = [
      reasoning &&
        h("details", { class: "reasoning", open: "" }, h("summary", {}, "Reasoning"), h("p", {}, reasoning.trim())),
      h("div", { class: "text", "data-key": "text" }, ...markdown(text)),
      problem && h("p", { class: "problem" }, `Failed: ${problem}.`),
      h(
        "footer",
        { class: "caption", "data-key": "facts" },
        workers.length > 0 && h("code", {}, workers.join(" → ")),
        ...[...factsOf(answer), ...(wait && !hasBegun ? [wait] : [])].map((fact) => h("span", {}, fact)),
      ),
      isLeftOut(this.turn) &&
        h(
          "p",
          { class: "again caption" },
          h("button", { type: "button", "data-action": "retry" }, "Retry"),
          h("button", { type: "button", "data-action": "edit" }, "Edit"),
          "Later messages leave this one out.",
        ),
    ];
    patch(
      this.#answer,
      parts.filter((part) => part instanceof Node),
    );
    this.#answer.setAttribute("aria-busy", String(state === "running"));
  }
}

function factsOf({ state, firstTokenMs, promptTokens = 0, cachedTokens = 0, wasCut }: Answer): string[] {
  return [
    promptTokens > 0 && `${number(cachedTokens)} of ${count(promptTokens, "prompt token")} cached`,
    firstTokenMs !== undefined && `first token in ${duration(firstTokenMs)}`,
    wasCut && "cut at the length limit",
    state === "stopped" && "stopped",
  ].filter((fact) => typeof fact === "string");
}
