import { describe, expect, test } from "vitest";
import { describePlan } from "../../src/up/describe-plan.js";
import { plan } from "./support.js";

const column = ({ children }, name: string) => children.map(({ values }) => values[name]);

describe("precedence", () => {
  test("is flag, variable, service, common, default", () => {
    const queueOf = (worker, more) => plan({ worker }, more).children[0].values.maxQueue;
    const [common, environment, flags] = [{ maxQueue: 4 }, { STATOR_MAX_QUEUE: "2" }, { maxQueue: "1" }];
    expect(queueOf({ maxQueue: 3 }, { common, environment, flags })).toBe(1);
    expect(queueOf({ maxQueue: 3 }, { common, environment })).toBe(2);
    expect(queueOf({ maxQueue: 3 }, { common })).toBe(3);
    expect(queueOf({}, { common })).toBe(4);
    expect(queueOf({}, {})).toBe(256);
  });

  test("puts other programs' variables between Stator's and the file", () => {
    const common = { namespace: "file", join: "file:1" };
    const environment = { DYN_NAMESPACE: "dyn", CONSUL_HTTP_ADDR: "agent:8500" };
    const valuesWith = (more) =>
      plan({ worker: {} }, { common, environment: { ...environment, ...more } }).children[0].values;
    expect(valuesWith({})).toMatchObject({ namespace: "dyn", consul: "agent:8500", join: undefined });
    expect(valuesWith({ STATOR_NAMESPACE: "own", STATOR_JOIN: "own:1" })).toMatchObject({
      namespace: "own",
      consul: undefined,
      join: "own:1",
    });
  });

  test("lets a service's memory replace the common cache size", () => {
    const { children } = plan({ worker: { resources: { memory: "1G" } } }, { common: { kvCacheTokens: 64 } });
    expect(children[0].values).toMatchObject({ kvCacheMemory: 1e9, kvCacheTokens: undefined });
  });

  test("lets --workers replace the replicas of the one service that it can mean", () => {
    const flags = { workers: "3" };
    expect(column(plan({ decode: {}, prefill: {} }, { flags }), "role")).toEqual([
      "decode",
      "decode",
      "decode",
      "prefill",
    ]);
    expect(() => plan({ decode: {}, worker: {} }, { flags })).toThrow("one worker or decode service, but it has 2");
  });
});

test("a gateway is implied unless the file has a router or is part of a mesh elsewhere", () => {
  const frontOf = (services) => plan(services).front?.service.role;
  expect(frontOf({ worker: {} })).toBe("gateway");
  expect(frontOf({ worker: {}, router: {} })).toBe("router");
  expect(frontOf({ worker: { join: "there:7000" } })).toBeUndefined();
  expect(frontOf({ worker: { headless: true, dataParallelAddress: "there" } })).toBeUndefined();
});

test("the services agree on a namespace", () => {
  expect(plan({ worker: { endpoint: "own.backend.generate" } }).front.values.namespace).toBe("own");
  expect(() => plan({ decode: { namespace: "a" }, prefill: { namespace: "b" } })).toThrow(
    'm.yaml:1: in the service prefill, namespace must be "a" as in the service decode, got "b"',
  );
});

test("replicas count up from a fixed port, a flag's port is the front's, and a clash is refused", () => {
  const mesh = plan(
    { gateway: { replicas: 2 }, router: {}, worker: { replicas: 2, meshPort: 7100 } },
    { flags: { port: 90 } },
  );
  expect([mesh.front.values.port, ...column(mesh, "port")]).toEqual([90, 91, 0, undefined, undefined]);
  expect(column(mesh, "meshPort")).toEqual([0, 0, 7100, 7101]);
  expect(() => plan({ worker: {} }, { common: { meshPort: 7100 } })).toThrow("7100 is also the mesh-port of gateway");
  expect(() => plan({ gateway: { replicas: 2, port: 65_535 } })).toThrow("must leave a port for each of 2 replicas");
});

test("engines that name no cpu divide the cores that are left", () => {
  const mesh = plan({ prefill: { resources: { cpu: 4 } }, decode: { replicas: 2 }, worker: { dataParallelSize: 2 } });
  expect(column(mesh, "threads")).toEqual([4, 3, 3, 3]);
  expect(column(mesh, "maxThreads")).toEqual([undefined, 12, 12, 12]);
});

test("a worker borrows only the cores of its own model's workers", () => {
  const mesh = plan({ worker: { replicas: 3, model: "a/b" }, other: { role: "worker", model: "a/c" } });
  expect(column(mesh, "maxThreads")).toEqual([12, 12, 12, undefined]);
});

describe("GPUs", () => {
  const CUDA = { common: { device: "cuda" } };
  const devicesOf = ({ children }) => children.map(({ variables }) => variables.CUDA_VISIBLE_DEVICES);
  const asking = (gpu, replicas = 2) => ({ replicas, resources: { gpu } });

  test("are handed out across replicas", () => {
    expect(devicesOf(plan({ decode: asking(2), prefill: asking([1, 2]), worker: {} }))).toEqual([
      "0,3",
      "4,5",
      "1",
      "2",
      undefined,
    ]);
    expect(devicesOf(plan({ worker: asking([7]) }))).toEqual(["7", "7"]);
    expect(() => plan({ worker: asking([0, 1, 2]) })).toThrow("must divide evenly among 2 replicas");
  });

  test("come from those that are visible", () => {
    const environment = { CUDA_VISIBLE_DEVICES: "4,6" };
    expect(devicesOf(plan({ worker: asking(1) }, { environment }))).toEqual(["4", "6"]);
    expect(() => plan({ worker: asking(1, 3) }, { environment })).toThrow("left in CUDA_VISIBLE_DEVICES");
  });

  test("have their memory divided among the CUDA workers that share one", () => {
    const onCuda = (service) => ({ ...service, device: "cuda" });
    const mesh = plan({
      decode: onCuda(asking([1], 3)),
      prefill: onCuda(asking([2], 1)),
      worker: onCuda({ replicas: 2 }),
    });
    expect(column(mesh, "workersOnGpu")).toEqual([3, 3, 3, 1, 2, 2]);
  });

  test("go to a worker's ranks in turn, and are not kept for an embedder", () => {
    const ranks = (gpu) => plan({ worker: { ...asking(gpu, 1), dataParallelSize: 2 }, decode: asking([1], 1) }, CUDA);
    expect([[2, 3], [0, 1], [1]].map((gpu) => column(ranks(gpu), "workersOnGpu"))).toEqual([
      [1, 1],
      [2, 2],
      [2, 3],
    ]);
    expect(column(plan({ worker: {}, other: { role: "worker", task: "embed" } }, CUDA), "workersOnGpu")[0]).toBe(1);
  });

  test("are said not to prefill for a CPU in another precision", () => {
    const told = (decode) => describePlan(plan({ prefill: { device: "cuda" }, decode }));
    expect(told({})).toContain("prefill in f16 cannot prefill for decode in q8");
    expect(told({ precision: "f32" })).not.toContain("cannot prefill");
  });

  test("are said to go unused", () => {
    expect(describePlan(plan({ worker: asking(1) }))).toContain("worker asks for a GPU but will run on the CPU");
  });
});
