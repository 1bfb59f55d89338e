import { withAbortScope } from "../common/abort.js";
import { Code, StatorError } from "../common/stator-error.js";
import { PlannerService } from "../gen/stator/v1/planner_pb.js";
import { Role } from "../gen/stator/v1/register_pb.js";
import type { Mesh } from "../mesh/mesh.js";
import type { ListenOptions, Service } from "../mesh/service.js";
import { bind, type ServiceBinding } from "../rpc/service-binding.js";
import type { Controller } from "./controller.js";

type Controls = Pick<Controller, "changes" | "statuses" | "wake" | "scale">;

export function plannerBinding(controller: Controls): ServiceBinding {
  return bind(PlannerService, {
    async *watchServices(_, { signal }) {
      let hasChanged = true;
      const stopListening = controller.changes.listen(() => {
        hasChanged = true;
      });
      try {
        while (await controller.changes.until(() => hasChanged, { signal })) {
          hasChanged = false;
          yield { services: controller.statuses };
        }
      } finally {
        stopListening();
      }
    },
    async wake({ model }, { signal }) {
      await controller.wake(model, signal);
      return {};
    },
    scale: async ({ service, replicas }) => ({ service: await controller.scale(service, replicas) }),
  });
}

/** Runs a controller on a port that has its binding, and lists that port as a planner's, until it drains. */
export function runController(controller: Controller, service: Service): Promise<void> {
  service.metrics.push(...controller.metrics);
  void service.announce(undefined, { isPlanner: true });
  return withAbortScope(undefined, (scope) => {
    void service.draining.then(() => scope.abort());
    return controller.run(scope.signal);
  });
}

/** The same on a mesh port of its own. */
export async function servePlanner(
  mesh: Mesh,
  controller: Controller,
  namespace: string,
  listen: ListenOptions,
): Promise<Service> {
  const service = await openPlannerPort(mesh, controller, namespace, listen);
  void runController(controller, service);
  return service;
}

export function openPlannerPort(
  mesh: Mesh,
  controls: Controls,
  namespace: string,
  listen: ListenOptions,
): Promise<Service> {
  const options = { ...listen, role: Role.PLANNER, services: [plannerBinding(controls)] };
  return mesh.listen(`${namespace}.planner.generate`, refuseToGenerate, options);
}

function refuseToGenerate(): never {
  throw new StatorError(Code.Unimplemented, "a planner only starts and stops workers: call a gateway");
}
