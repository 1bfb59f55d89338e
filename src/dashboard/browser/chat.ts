import type { DashboardState, ModelView } from "../dashboard-state.js";
import { ask } from "./ask.js";
import { Composer } from "./composer.js";
import { type Message, newTurn, type Turn } from "./conversation.js";
import { byId, h, paced, patch } from "./dom.js";
import { followEnd } from "./follow-end.js";
import { loadChat, saveChat } from "./saved-chat.js";
import { TurnView } from "./turn-view.js";

/** The chat panel. Its conversation lasts as long as the tab. */
export class Chat {
  readonly #list = byId("turn-list");
  readonly #select = byId<HTMLSelectElement>("model");
  readonly #toEnd = followEnd(byId("turns"), this.#list);
  readonly #composer = new Composer((message) => void this.#send(message));
  #views: TurnView[] = [];
  #model = "";
  #models: ModelView[] | undefined;
  #running: AbortController | undefined;

  constructor() {
    const saved = loadChat();
    if (saved) {
      this.#model = saved.model;
      this.#composer.draft = saved.draft;
      for (const turn of saved.turns) this.#append(turn);
    }
    this.#select.addEventListener("change", () => {
      this.#model = this.#select.value;
    });
    byId("stop").addEventListener("click", () => this.#running?.abort());
    byId("chat").addEventListener("keydown", ({ key, isComposing }) => {
      if (key === "Escape" && !isComposing) this.#running?.abort();
    });
    byId("new-chat").addEventListener("click", () => {
      this.#clear();
      this.#composer.focus();
    });
    this.#list.addEventListener("click", (event) => this.#onClick(event));
    // Firefox ends open requests before the page goes, which would otherwise be saved as a failure.
    addEventListener("beforeunload", () => this.#running?.abort());
    addEventListener("pagehide", () => this.#save());
    // A phone may discard a hidden tab with no further event.
    document.addEventListener("visibilitychange", () => this.#save());
  }

  update({ models, chatModels }: DashboardState): void {
    if (!this.#models) this.#composer.fit();
    this.#models = models;
    // A model that is away for a moment stays chosen, or the conversation would pass to another unasked.
    const isKept = this.#model !== "" && this.#views.length > 0 && !chatModels.includes(this.#model);
    const names = isKept ? [...chatModels, this.#model] : chatModels;
    const options = names.map((name) => {
      const state = this.#stateOf(name) ?? (chatModels.includes(name) ? "ready" : "gone");
      return h("option", { value: name, "data-key": name }, state === "ready" ? name : `${name} (${state})`);
    });
    const none = models.some(({ state }) => state === "ready") ? "No chat model is ready" : "No model is ready";
    patch(this.#select, options.length > 0 ? options : [h("option", { value: "" }, none)]);
    if (!names.includes(this.#model)) this.#model = names[0] ?? "";
    if (this.#select.value !== this.#model) this.#select.value = this.#model;
    if (this.#running && this.#views.length > 0) this.#draw(this.#views.at(-1)!);
    this.#showButtons();
  }

  /** Leaves nothing for the tab's next user. */
  forget(): void {
    this.#composer.draft = { text: "", pictures: [] };
    this.#clear();
  }

  async #send(message: Message): Promise<void> {
    const view = this.#append(newTurn(message, this.#model));
    this.#running = new AbortController();
    this.#showButtons();
    this.#toEnd();
    await ask(
      this.#turns,
      this.#running.signal,
      paced(() => this.#draw(view)),
    );
    this.#running = undefined;
    this.#draw(view);
    this.#showButtons();
    this.#save();
  }

  #onClick({ target, detail: clicks }: MouseEvent): void {
    const { action } = (target as HTMLElement).dataset;
    const view = this.#views.find(({ element }) => element.contains(target as Node));
    // After a first click, another turn's button may be under the pointer.
    if (!action || !view || clicks > 1) return;
    this.#views = this.#views.filter((other) => other !== view);
    view.element.remove();
    const [{ question }, { draft }] = [view.turn, this.#composer];
    if (action === "retry") void this.#send(question);
    else {
      const text = [question.text, draft.text].filter(Boolean).join("\n");
      this.#composer.draft = { text, pictures: [...question.pictures, ...draft.pictures] };
    }
    this.#composer.focus();
  }

  get #turns(): Turn[] {
    return this.#views.map(({ turn }) => turn);
  }

  #append(turn: Turn): TurnView {
    const view = new TurnView(turn);
    this.#views.push(view);
    this.#list.append(view.element);
    return view;
  }

  #draw(view: TurnView): void {
    const { model, answer } = view.turn;
    const state = answer.state === "running" ? this.#stateOf(model) : undefined;
    view.draw(state === "loading" || state === "restarting" ? `The model is ${state}` : undefined);
  }

  #clear(): void {
    this.#running?.abort();
    this.#views = [];
    this.#list.replaceChildren();
    this.#save();
  }

  #stateOf(model: string): ModelView["state"] | undefined {
    return this.#models?.find(({ name, adapters }) => name === model || adapters.includes(model))?.state;
  }

  #showButtons(): void {
    this.#composer.show({ running: this.#running !== undefined, hasModel: this.#model !== "" });
  }

  #save(): void {
    saveChat({ model: this.#model, turns: this.#turns, draft: this.#composer.draft });
  }
}
