import fc from "fast-check";
import { expect, test } from "vitest";
import { scoreToken } from "../../../src/engine/sampling/scores.js";

test("a token that the model rules out has a finite score", () => {
  const logits = Float32Array.of(0, Number.NEGATIVE_INFINITY, 0);
  expect(scoreToken(logits, 1, 1)).toEqual({ tokenId: 1, logprob: -9999, top: [{ tokenId: 0, logprob: -Math.LN2 }] });
});

test("the alternatives are the head of a sorted softmax", () => {
  const logit = fc.float({ min: -30, max: 30, noNaN: true });
  fc.assert(
    fc.property(fc.array(logit, { minLength: 1, maxLength: 40 }), fc.nat(20), (logits, count) => {
      const total = logits.reduce((sum, value) => sum + Math.exp(value), 0);
      const expected = logits.map((value) => Math.log(Math.exp(value) / total)).sort((a, b) => b - a);
      const { top } = scoreToken(Float32Array.from(logits), 0, count);
      expect(top.map(({ logprob }) => logprob)).toEqual(
        expected.slice(0, count).map((value) => expect.closeTo(value, 6)),
      );
    }),
  );
});
