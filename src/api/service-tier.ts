import { Priority } from "../gen/stator/v1/generate_pb.js";
import { valueAt } from "./parameters.js";

/** OpenAI's and Anthropic's names for a lower tier, and Stator's own. Any other leaves the key's priority as it is. */
const TIERS = new Map<unknown, Priority>([
  ["flex", Priority.BATCH],
  ["batch", Priority.BATCH],
  ["default", Priority.DEFAULT],
  ["standard_only", Priority.DEFAULT],
]);

/** The priority that a body of any dialect asks for. */
export function priorityAskedBy(body: unknown): Priority {
  return TIERS.get(valueAt(body, "service_tier")) ?? Priority.UNSPECIFIED;
}
