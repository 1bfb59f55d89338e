/** The worker broke the rule. */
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
