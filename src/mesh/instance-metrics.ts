import type { ActiveRequests } from "../rpc/active-requests.js";
import type { HealthState } from "../rpc/health.js";
import { labelled, type Metric, PROCESS_METRICS } from "../telemetry/metrics.js";

/** What every role has. */
export function instanceMetrics(
  { health, requests }: { health: HealthState; requests: ActiveRequests },
  role: string,
): Metric[] {
  return [
    {
      name: "stator_instance_ready",
      help: "1 while the instance takes requests, and 0 while it loads or drains.",
      read: () => [[{ role }, Number(health.serving)]],
    },
    { name: "stator_active_requests", help: "Requests that are open.", read: () => [[{ role }, requests.size]] },
    {
      name: "stator_rejections_total",
      help: "Requests that were turned away before they began, by why.",
      read: () => labelled("reason", requests.rejections, { role }),
    },
    ...PROCESS_METRICS,
  ];
}
