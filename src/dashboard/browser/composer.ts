import type { Message, Picture } from "./conversation.js";
import { byId, h, setText } from "./dom.js";
import { pictureView, readPicture } from "./pictures.js";

const MAX_PICTURES = 4;

/** The message box, its pictures and its buttons. Send and Stop have a place each, so no second click hits the other. */
export class Composer {
  readonly #form = byId("composer");
  readonly #input = byId<HTMLTextAreaElement>("message");
  readonly #send = byId<HTMLButtonElement>("send");
  readonly #stop = byId("stop");
  #pictures: Picture[] = [];
  /** Ends when the pictures chosen so far have been read. */
  #reading: Promise<void> = Promise.resolve();

  constructor(private readonly onSend: (message: Message) => void) {
    this.#form.addEventListener("submit", (event) => {
      event.preventDefault();
      void this.#submit();
    });
    this.#input.addEventListener("input", () => this.fit());
    this.#input.addEventListener("keydown", (event) => {
      // A phone's keyboard has no Shift-Enter, so there Enter breaks the line.
      const breaks = event.shiftKey || (matchMedia("(pointer: coarse)").matches && !event.ctrlKey && !event.metaKey);
      if (event.key !== "Enter" || breaks || event.isComposing) return;
      event.preventDefault();
      void this.#submit();
    });
    this.#takePictures();
  }

  get draft(): Message {
    return { text: this.#input.value, pictures: this.#pictures };
  }

  set draft({ text, pictures }: Message) {
    this.#input.value = text;
    this.#showPictures(pictures);
    setText("composer-problem", "");
    this.fit();
  }

  focus(): void {
    this.#input.focus();
  }

  show({ running, hasModel }: { running: boolean; hasModel: boolean }): void {
    const canSend = hasModel && !running;
    // A button that is hidden or disabled loses the focus.
    const focused = document.activeElement;
    if ((focused === this.#send && !canSend) || (focused === this.#stop && !running)) this.focus();
    this.#send.disabled = !canSend;
    this.#stop.hidden = !running;
  }

  /** Makes the box as high as its text. That cannot be measured while the page is hidden. */
  fit(): void {
    const { style } = this.#input;
    style.height = "";
    if (this.#input.scrollHeight > this.#input.clientHeight) style.height = `${this.#input.scrollHeight + 2}px`;
  }

  async #submit(): Promise<void> {
    await this.#reading;
    const message = this.draft;
    if (this.#send.disabled || (message.text.trim() === "" && message.pictures.length === 0)) return;
    this.draft = { text: "", pictures: [] };
    this.onSend(message);
  }

  #takePictures(): void {
    const chooser = byId<HTMLInputElement>("picture-file");
    const add = (files: FileList): void => {
      setText("composer-problem", "");
      for (const file of files) this.#reading = this.#reading.then(() => this.#add(file));
    };
    byId("add-picture").addEventListener("click", () => chooser.click());
    chooser.addEventListener("change", () => {
      add(chooser.files!);
      chooser.value = "";
    });
    this.#input.addEventListener("paste", ({ clipboardData: data }) => {
      // Text that is copied from an office program comes with a picture of itself.
      if (data && !data.types.includes("text/plain")) add(data.files);
    });
    for (const type of ["dragover", "drop"] as const) {
      byId("chat").addEventListener(type, (event) => {
        if (!event.dataTransfer?.types.includes("Files")) return;
        event.preventDefault();
        if (type === "drop") add(event.dataTransfer.files);
      });
    }
  }

  async #add(file: File): Promise<void> {
    try {
      if (this.#pictures.length >= MAX_PICTURES) throw new Error(`A message may have ${MAX_PICTURES} pictures.`);
      const picture = await readPicture(file);
      this.#showPictures([...this.#pictures, picture]);
    } catch (error) {
      setText("composer-problem", (error as Error).message);
    }
  }

  #showPictures(pictures: Picture[]): void {
    this.#pictures = pictures;
    const items = pictures.map((picture) => {
      const remove = h("button", { type: "button", "aria-label": `Remove ${picture.name}` }, "×");
      remove.addEventListener("click", ({ detail: clicks }) => {
        // The next picture's button moves under the pointer.
        if (clicks > 1) return;
        this.#showPictures(this.#pictures.filter((other) => other !== picture));
        this.focus();
      });
      return h("li", {}, pictureView(picture), remove);
    });
    byId("attached").replaceChildren(...items);
  }
}
