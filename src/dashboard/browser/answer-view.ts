import type { ChatChunk } from "./chat-stream.js";
import { h, patch } from "./dom.js";
import { count, duration, number } from "./format.js";

/** One answer as it streams in, with where it came from beneath it. */
export class AnswerView {
  readonly #reasoning = new Text();
  readonly #text = new Text();
  readonly #thoughts = h(
    "details",
    { class: "reasoning", open: "", hidden: "" },
    h("summary", {}, "Reasoning"),
    h("p", {}, this.#reasoning),
  );
  readonly #footer = h("footer", { class: "caption" });
  readonly element = h(
    "article",
    { class: "answer", "aria-busy": "true" },
    this.#thoughts,
    h("p", { class: "text" }, this.#text),
    this.#footer,
  );
  readonly #startedAt = performance.now();
  #workers: string[] = [];
  readonly #facts: string[] = [];
  requestId = "";

  get text(): string {
    return this.#text.data;
  }

  /** Headers come with the first token, or before it with a keep-alive, and then name no worker. */
  begin(headers: Headers): void {
    this.requestId = headers.get("x-request-id") ?? "";
    const worker = headers.get("x-stator-worker");
    this.servedBy(worker ? [worker] : []);
  }

  servedBy(workers: string[]): void {
    this.#workers = workers;
    this.#showFacts();
  }

  add({ choices, usage }: ChatChunk): void {
    if (this.#facts.length === 0) {
      this.#facts.push(`first token in ${duration(performance.now() - this.#startedAt)}`);
      this.#showFacts();
    }
    const choice = choices?.[0];
    this.#text.appendData(choice?.delta.content ?? "");
    this.#reasoning.appendData(choice?.delta.reasoning_content ?? "");
    this.#thoughts.hidden = this.#reasoning.length === 0;
    if (choice?.finish_reason === "length") this.#facts.push("cut at the length limit");
    if (!usage) return;
    const cached = usage.prompt_tokens_details.cached_tokens;
    this.#facts.unshift(`${number(cached)} of ${count(usage.prompt_tokens, "prompt token")} cached`);
  }

  end({ stopped, problem }: { stopped?: boolean; problem?: string }): void {
    if (stopped) this.#facts.push("stopped");
    if (problem) this.#footer.before(h("p", { class: "problem" }, `Failed: ${problem}.`));
    this.#showFacts();
    this.element.ariaBusy = "false";
  }

  #showFacts(): void {
    const workers = this.#workers.length > 0 ? [h("code", {}, this.#workers.join(" → "))] : [];
    patch(this.#footer, [...workers, ...this.#facts.map((fact) => h("span", {}, fact))]);
  }
}
