import { z } from "zod";
import { MAX_REPLICAS } from "../../planner/scaler.js";
import { count, inGroup, option, seconds, sizeOption } from "./option-spec.js";

const target = z.number().positive().max(3600).optional();

/** They are a service's, so `up` and a planner read them, and no worker is given them. */
export const SCALING_OPTIONS = inGroup("scaling", {
  minReplicas: option(
    count(0, MAX_REPLICAS).optional(),
    "count",
    "the fewest workers; with 0, requests load the model (default: the service's replicas)",
  ),
  maxReplicas: option(count(1, MAX_REPLICAS).optional(), "count", "the most workers (default: the service's replicas)"),
  idleTimeout: option(seconds.default(300), "seconds", "with --min-replicas 0: how long an unused model stays loaded"),
  targetFirstToken: option(target, "seconds", "add workers to keep the time to a first token under this"),
  targetInterToken: option(target, "seconds", "add workers to keep the time between tokens under this"),
  maxMemory: sizeOption(
    z.int().min(1).optional(),
    "what all workers together may take before idle models make room (default: 80% of the memory)",
  ),
});
