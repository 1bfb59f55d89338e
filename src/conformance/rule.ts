import type { Trial } from "./trial.js";

/** One rule of docs/protocol.md. Its check returns if the worker keeps it, and otherwise throws a Breach or a Skip. */
export interface Rule {
  name: string;
  /** Earlier rules that must have passed, so that one fault is reported once. */
  needs?: readonly string[];
  check(trial: Trial): Promise<void>;
}

/** Without these, no answer can be told from another. */
export const BASICS = ["answer", "request-ids"];

export class Breach extends Error {
  constructor(
    readonly expected: string,
    readonly got: string,
  ) {
    super(`expected ${expected}, got ${got}`);
  }
}

/** The rule does not apply, is optional and not offered, or cannot be put to the test on this worker. */
export class Skip extends Error {}

export function demand(holds: unknown, expected: string, got: string): asserts holds {
  if (!holds) throw new Breach(expected, got);
}
