import { expect } from "vitest";

expect.extend({
  /** Like `arrayContaining`, but it names only what is missing, and an empty list proves nothing and so fails. */
  toBeKeptIn(released: string[], today: string[]) {
    const lost = [...new Set(released)].filter((name) => !today.includes(name));
    return {
      pass: released.length > 0 && lost.length === 0,
      message: () => (lost.length > 0 ? `today's build has lost:\n${lost.join("\n")}` : "the release showed nothing"),
    };
  },
});
