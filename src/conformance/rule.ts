import { Feature } from "../gen/stator/v1/model_card_pb.js";
import type { Trial } from "./trial.js";
import { Skip } from "./verdict.js";

/**
 * One rule of docs/reference/development/protocol.md. Its check returns if the worker keeps it, and otherwise throws a
 * Breach or a Skip.
 */
export interface Rule {
  name: string;
  /** Earlier rules that must have passed, so that one fault is reported once. */
  needs: readonly string[];
  check(trial: Trial): Promise<void>;
}

/** The rules that most others need: the worker answers, and tags each output with its request's id. */
export const BASICS = ["answer", "request-ids"];

export function rule(name: string, needs: Rule["needs"], check: Rule["check"]): Rule {
  return { name, needs, check };
}

/** A rule that holds if the card claims the feature. FEATURE_LOGIT_BIAS gives the name `feature-logit-bias`. */
export function featureRule(feature: Feature, needs: Rule["needs"], check: Rule["check"]): Rule {
  return rule(`feature-${Feature[feature].toLowerCase().replaceAll("_", "-")}`, needs, async (trial) => {
    if (!trial.needCard().features.includes(feature)) throw new Skip("optional: the card does not claim it");
    await check(trial);
  });
}
