import type { DashboardState } from "../dashboard-state.js";
import { AnswerView } from "./answer-view.js";
import { call, reasonOf } from "./api.js";
import { chatChunks } from "./chat-stream.js";
import { byId, h, patch } from "./dom.js";

/** A reader who is within this many pixels of the end is kept there. */
const FOLLOW_MARGIN = 40;

/** A conversation through the gateway's OpenAI route. */
export class Chat {
  readonly #turns = byId("turns");
  readonly #model = byId<HTMLSelectElement>("model");
  readonly #input = byId<HTMLTextAreaElement>("message");
  readonly #send = byId<HTMLButtonElement>("send");
  #messages: { role: "user" | "assistant"; content: string }[] = [];
  #latest: AnswerView | undefined;
  #running: AbortController | undefined;

  constructor() {
    byId("composer").addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#submit();
    });
    this.#input.addEventListener("keydown", (event) => {
      if (event.key === "Escape") this.#running?.abort();
      if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
      event.preventDefault();
      void this.#submit();
    });
    byId("stop").addEventListener("click", () => this.#running?.abort());
    byId("new-chat").addEventListener("click", () => {
      this.#running?.abort();
      this.#messages = [];
      this.#turns.replaceChildren();
      this.#input.focus();
    });
  }

  update({ models: all, chatModels: models, recent }: DashboardState): void {
    // A model that is away for a moment stays chosen, or the conversation would pass to another unasked.
    const chosen = this.#model.value;
    const names = chosen && this.#messages.length > 0 && !models.includes(chosen) ? [...models, chosen] : models;
    const options = names.map((name) => h("option", { value: name }, name));
    const none = all.length > 0 ? "No chat model is ready" : "No model is ready";
    patch(this.#model, options.length > 0 ? options : [h("option", { value: "" }, none)]);
    const wanted = names.includes(chosen) ? chosen : (names[0] ?? "");
    if (this.#model.value !== wanted) this.#model.value = wanted;
    this.#send.disabled = names.length === 0;
    // Headers name only the first worker.
    const routes = recent.find(({ requestId }) => requestId === this.#latest?.requestId)?.routes ?? [];
    if (routes.length > 1) this.#latest?.servedBy(routes.map(({ workerId }) => workerId));
  }

  async #submit(): Promise<void> {
    const content = this.#input.value.trim();
    if (content === "" || this.#running || this.#send.disabled) return;
    const [messages, question, answer] = [this.#messages, { role: "user" as const, content }, new AnswerView()];
    const { signal } = this.#setRunning(new AbortController());
    this.#latest = answer;
    this.#input.value = "";
    this.#turns.append(h("p", { class: "question" }, content), answer.element);
    this.#turns.scrollTop = this.#turns.scrollHeight;
    try {
      const response = await call("v1/chat/completions", signal, {
        model: this.#model.value,
        messages: [...messages, question],
        stream: true,
        stream_options: { include_usage: true },
      });
      answer.begin(response.headers);
      for await (const chunk of chatChunks(response)) this.#follow(() => answer.add(chunk));
      this.#follow(() => answer.end({}));
    } catch (error) {
      this.#follow(() => answer.end(signal.aborted ? { stopped: true } : { problem: reasonOf(error) }));
    }
    // Many templates insist that the roles alternate, so a question without an answer is left out.
    if (answer.text !== "") messages.push(question, { role: "assistant", content: answer.text });
    this.#setRunning(undefined);
  }

  #setRunning<Running extends AbortController | undefined>(running: Running): Running {
    // The button that has the focus is about to be hidden.
    if (byId("composer").contains(document.activeElement)) this.#input.focus();
    this.#running = running;
    this.#send.hidden = running !== undefined;
    byId("stop").hidden = running === undefined;
    return running;
  }

  #follow(change: () => void): void {
    const turns = this.#turns;
    const atEnd = turns.scrollHeight - turns.scrollTop - turns.clientHeight < FOLLOW_MARGIN;
    change();
    if (atEnd) turns.scrollTop = turns.scrollHeight;
  }
}
