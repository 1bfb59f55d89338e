import { CONFIDENCE_LEVELS, type Drafter } from "./drafter.js";

const LONGEST_MATCH = 32;

/** Guesses that the text repeats itself: finds the longest earlier run that ends as it does now, and what came next. */
export const NGRAM_DRAFTER: Drafter = {
  guessMs: 0,
  guess(_, tokens) {
    const last = tokens.length - 1;
    let [longest, bestEnd] = [0, 0];
    for (let end = last - 1; end >= 0 && longest < LONGEST_MATCH; end--) {
      let length = 0;
      while (length <= end && length < LONGEST_MATCH && tokens[end - length] === tokens[last - length]) length++;
      if (length > longest) [longest, bestEnd] = [length, end];
    }
    return longest > 0
      ? { token: tokens[bestEnd + 1]!, confidence: Math.min(longest, CONFIDENCE_LEVELS) - 1 }
      : undefined;
  },
};
