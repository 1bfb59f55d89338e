import { z } from "zod";
import { parseWith } from "../common/parse-with.js";
import { invalid } from "../common/stator-error.js";
import { PlannerService, type ServiceStatus } from "../gen/stator/v1/planner_pb.js";
import { readJsonBody, sendJson } from "../http/json.js";
import type { HttpRoute } from "../http/types.js";
import { describeService } from "../mesh/mesh-status.js";
import type { PlannerLinks } from "../mesh/planner-links.js";
import { noSuchService } from "../planner/controller.js";

const ScaleBody = z.strictObject({ service: z.string(), replicas: z.uint32() });

/** Passes an operator's count on to the one planner that has the service. */
export async function scaleService(
  { declared }: PlannerLinks,
  request: { service: string; replicas?: number | undefined },
  signal?: AbortSignal,
): Promise<ServiceStatus> {
  const [found, ...others] = declared.filter(({ service }) => service.name === request.service);
  if (!found)
    throw noSuchService(
      request.service,
      declared.map(({ service }) => service),
    );
  if (others.length > 0)
    throw invalid("service", `must be in one mesh file alone, but ${others.length + 1} have it`, request.service);
  const { service, replicas } = request;
  return (await found.planner.channel.client(PlannerService).scale({ service, replicas }, { signal })).service!;
}

export function scaleRoute(planners: PlannerLinks): HttpRoute {
  return {
    method: "POST",
    access: "operator",
    async serve(request, response) {
      const body = parseWith(ScaleBody, (await readJsonBody(request)).value, "the body");
      sendJson(response, 200, { service: describeService(await scaleService(planners, body)) });
    },
  };
}
