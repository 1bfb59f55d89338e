import fc from "fast-check";
import { expect, test } from "vitest";
import { planPasses } from "../../../../src/engine/onnx/gpu/passes.js";
import { range } from "../../../support/sim-scheduler.js";

const LIMITS = { tokens: 24, logits: 6, context: 200, pads: true };

test("passes keep every sequence's tokens in order, pick once at its end, and stay within the limits", () => {
  const row = fc.record({ position: fc.nat(90), length: fc.integer({ min: 1, max: 60 }), scores: fc.boolean() });
  fc.assert(
    fc.property(fc.array(row), (rows) => {
      const chunks = rows.map(({ position, length, scores }, sequence) => ({
        sequence,
        position,
        tokens: range(length, position),
        sampling: {},
        steering: scores ? { scoresPrompt: true } : undefined,
      }));
      const passes = planPasses(chunks, LIMITS);
      for (const { sequence, tokens } of chunks) {
        const pieces = passes.flat().filter((piece) => piece.sequence === sequence);
        expect(pieces.flatMap((piece) => range(piece.tokens.length, piece.position))).toEqual(tokens);
        expect(pieces.flatMap((piece) => piece.tokens)).toEqual(tokens);
        expect(pieces.filter(({ sampling }) => sampling)).toEqual(pieces.slice(-1));
      }
      for (const pass of passes) {
        const padded = (size) => pass.length * Math.max(...pass.map(size));
        expect(new Set(pass.map(({ sequence }) => sequence)).size).toBe(pass.length);
        expect(padded(({ tokens }) => tokens.length)).toBeLessThanOrEqual(LIMITS.tokens);
        expect(padded(({ position, tokens }) => position + tokens.length)).toBeLessThanOrEqual(LIMITS.context);
        expect(pass.flatMap(({ steering, tokens }) => (steering ? tokens : [0])).length).toBeLessThanOrEqual(6);
      }
    }),
  );
});

test("decoding rows share a pass, apart from a long prompt", () => {
  const chunks = [1, 500, 1, 1].map((length, sequence) => ({ sequence, position: 0, tokens: range(length) }));
  expect(planPasses(chunks).map((pass) => pass.map(({ sequence }) => sequence))).toEqual([[0, 2, 3], [1]]);
});
