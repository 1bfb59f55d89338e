import { expect, test } from "vitest";
import { Role } from "../../src/gen/stator/v1/register_pb.js";
import { describePlan } from "../../src/up/describe-plan.js";
import { HostMemory } from "../../src/up/host-memory.js";
import { firstCountOf, scaledServicesOf } from "../../src/up/ranges.js";
import { commandOf } from "../../src/up/replica.js";
import { plan } from "./support.js";

test.each([
  [{ replicas: 3 }, [3, 3, 3]],
  [{ minReplicas: 0 }, [0, 0, 1]],
  [{ minReplicas: 0, replicas: 2 }, [0, 0, 2]],
  [{ maxReplicas: 4 }, [1, 1, 4]],
  [{ minReplicas: 2 }, [2, 2, 2]],
  [{ minReplicas: 1, replicas: 2, maxReplicas: 4 }, [1, 2, 4]],
  [{ replicas: 5, maxReplicas: 2 }, [2, 2, 2]],
])("%j has the least, first and most replicas %j", (worker, expected) => {
  const { children } = plan({ worker });
  const [{ minReplicas, maxReplicas }] = scaledServicesOf(children);
  expect([minReplicas, firstCountOf(children[0].service), maxReplicas]).toEqual(expected);
});

test("a planner gets served names and milliseconds, and a worker none of its options", () => {
  const decode = { model: "org/model@v2", maxReplicas: 2, targetFirstToken: 0.5, targetInterToken: 0.05 };
  const planned = plan({ decode }, { common: { minReplicas: 0, idleTimeout: 60, maxMemory: "4Gi" } });
  expect(scaledServicesOf(planned.children)).toMatchObject([
    { model: "org/model", role: Role.DECODE, idleTimeoutMs: 60_000, firstTokenMs: 500, interTokenMs: 50 },
  ]);
  expect(commandOf(planned.children[0])[0].join(" ")).not.toMatch(/replicas|target|idle|max-memory/);
  expect(describePlan(planned)).toContain("decode[1] (when needed)");
});

test.each([
  [{ worker: { minReplicas: 3, maxReplicas: 2 } }, "min-replicas must be at most max-replicas, which is 2, got 3"],
  [{ worker: { targetFirstToken: 1 } }, "max-replicas is required with a target"],
  [{ worker: { minReplicas: 0 }, other: { role: "worker" } }, "but other is another"],
  [{ worker: { minReplicas: 0, engine: "vllm", engineUrl: "http://a:1" } }, "served-model-name is required"],
  [{ gateway: { minReplicas: 0 } }, "to a service with the role worker"],
])("refuses %j", (services, message) => {
  expect(() => plan(services)).toThrow(message);
});

test.each(["~/models/own", "./not-yet/own", "/models/own/", "~/own.gguf"])(
  "%s is declared as its worker names it",
  (model) => {
    const { children } = plan({ worker: { model, minReplicas: 0 } });
    expect(scaledServicesOf(children)).toMatchObject([{ model: "own" }]);
  },
);

test("models that load on demand share one part of the cores", () => {
  const onDemand = (model) => ({ role: "worker", model, minReplicas: 0 });
  const { children } = plan({ worker: {}, a: onDemand("o/a"), b: onDemand("o/b"), c: onDemand("o/c") });
  expect(children.map(({ values }) => values.threads)).toEqual([8, 8, 8, 8]);
});

test("workers that each want a whole GPU do not fit it together", () => {
  const services = { a: { role: "worker", model: "o/a" }, b: { role: "worker", model: "o/b" } };
  const shortageWith = (more) =>
    new HostMemory().shortage(plan(services, { common: { device: "cuda", minReplicas: 0, ...more } }).children);
  expect([shortageWith({}), shortageWith({ workersOnGpu: 1 })]).toEqual([undefined, expect.stringContaining("GPU 0")]);
});
