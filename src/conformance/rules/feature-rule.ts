import { Feature } from "../../gen/stator/v1/model_card_pb.js";
import { BASICS, type Rule, Skip } from "../rule.js";

/** A rule that holds if the card claims the feature. FEATURE_LOGIT_BIAS gives the name `feature-logit-bias`. */
export function featureRule(feature: Feature, check: Rule["check"], needs: readonly string[] = []): Rule {
  return {
    name: `feature-${Feature[feature].toLowerCase().replaceAll("_", "-")}`,
    needs: [...BASICS, ...needs],
    async check(trial) {
      if (!trial.needCard().features.includes(feature)) throw new Skip("optional: the card does not claim it");
      await check(trial);
    },
  };
}
