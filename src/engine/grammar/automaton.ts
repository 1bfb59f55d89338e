import type { Range } from "./rule-set.js";
import { tooComplex } from "./schema-errors.js";

export const MAX_STATES = 5000;

export interface State {
  accepts: boolean;
  /** By the index of the next state. */
  edges: Map<number, Range[]>;
}

/** Deterministic, over code points. State 0 is the start; one with no states accepts nothing. */
export type Automaton = State[];

/** Adds a range that lies above those already there. */
export function addEdge({ edges }: State, target: number, [first, last]: Range): void {
  const ranges = edges.get(target) ?? [];
  ranges.push([ranges.at(-1)?.[1] === first - 1 ? ranges.pop()![0] : first, last]);
  edges.set(target, ranges);
}

/** The automaton of the places that `start` leads to. Places are plain data, and steps come in rising order. */
export function explore<Place>(
  start: Place,
  visit: (place: Place) => { accepts: boolean; steps: [Range, Place][] },
): Automaton {
  const places = [start];
  const indexes = new Map([[JSON.stringify(start), 0]]);
  const automaton: Automaton = [];
  for (const place of places) {
    if (places.length > MAX_STATES) throw tooComplex(`a number needs more than ${MAX_STATES} states`);
    const { accepts, steps } = visit(place);
    const state: State = { accepts, edges: new Map() };
    for (const [range, next] of steps) {
      const key = JSON.stringify(next);
      if (!indexes.has(key)) indexes.set(key, places.push(next) - 1);
      addEdge(state, indexes.get(key)!, range);
    }
    automaton.push(state);
  }
  return minimise(automaton);
}

/** Accepts what both do. */
export function intersect(a: Automaton, b: Automaton): Automaton {
  if (a.length === 0 || b.length === 0) return [];
  const stepsOf = ({ edges }: State): [Range, number][] =>
    [...edges].flatMap(([next, ranges]) => ranges.map((range): [Range, number] => [range, next]));
  return explore<[number, number]>([0, 0], ([inA, inB]) => {
    const steps: [Range, [number, number]][] = [];
    for (const [rangeA, nextA] of stepsOf(a[inA]!)) {
      for (const [rangeB, nextB] of stepsOf(b[inB]!)) {
        const shared: Range = [Math.max(rangeA[0], rangeB[0]), Math.min(rangeA[1], rangeB[1])];
        if (shared[0] <= shared[1]) steps.push([shared, [nextA, nextB]]);
      }
    }
    return { accepts: a[inA]!.accepts && b[inB]!.accepts, steps: steps.sort(([x], [y]) => x[0] - y[0]) };
  });
}

export function accepts(automaton: Automaton, text: string): boolean {
  let state = automaton[0];
  for (const character of text) {
    const code = character.codePointAt(0)!;
    const edge = [...(state?.edges ?? [])].find(([, ranges]) => covers(ranges, [code, code]));
    state = edge && automaton[edge[0]];
  }
  return state?.accepts ?? false;
}

export function covers(ranges: readonly Range[], [first, last]: Range): boolean {
  return ranges.some((range) => range[0] <= first && last <= range[1]);
}

/** For each state, the fewest characters that lead to acceptance. */
export function distances(automaton: Automaton): number[] {
  const sources = automaton.map((): number[] => []);
  for (const [index, { edges }] of automaton.entries()) for (const next of edges.keys()) sources[next]!.push(index);
  const found = automaton.map((state) => (state.accepts ? 0 : Infinity));
  const queue = [...found.keys()].filter((index) => found[index] === 0);
  for (const index of queue) {
    for (const source of sources[index]!) {
      if (found[source] !== Infinity) continue;
      found[source] = found[index]! + 1;
      queue.push(source);
    }
  }
  return found;
}

/** Drops dead ends and merges equal states: XGrammar tries the whole vocabulary in each one that is left. */
export function minimise(automaton: Automaton): Automaton {
  const distance = distances(automaton);
  if (distance[0] === Infinity) return [];
  const alive = [...automaton.keys()].filter((index) => distance[index] !== Infinity);
  const steps = automaton.map(({ edges }) =>
    [...edges]
      .flatMap(([target, ranges]) => (distance[target] === Infinity ? [] : ranges.map((range) => ({ target, range }))))
      .sort((a, b) => a.range[0] - b.range[0]),
  );
  let groups = distance;
  for (let count = 0; ; ) {
    const merged: Automaton = [];
    const bySignature = new Map<string, number>();
    const refined: number[] = [];
    for (const index of alive) {
      const state: State = { accepts: automaton[index]!.accepts, edges: new Map() };
      for (const { target, range } of steps[index]!) addEdge(state, groups[target]!, range);
      const signature = JSON.stringify([groups[index], ...state.edges]);
      if (!bySignature.has(signature)) bySignature.set(signature, merged.push(state) - 1);
      refined[index] = bySignature.get(signature)!;
    }
    // No group was split, so the numbers that the edges use are still right.
    if (merged.length === count) return merged;
    count = merged.length;
    groups = refined;
  }
}
