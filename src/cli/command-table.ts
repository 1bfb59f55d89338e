import type { OptionSpecs, Settings, Values } from "./options/option-spec.js";

type Run<Specs extends OptionSpecs> = (values: Values<Specs>, args: string[], flags: Settings) => Promise<void>;

export interface LoadedCommand {
  options: OptionSpecs;
  /** The few options that its help lists first. */
  common: string[];
  run: Run<OptionSpecs>;
}

export type CommandSpec = {
  /** Its name and its arguments. */
  usage: string;
  summary: string;
} & ({ examples: string[]; load(): Promise<LoadedCommand> } | { commands: CommandSpec[] });

function loaded<Specs extends OptionSpecs>(
  options: Specs,
  run: Run<Specs>,
  common: (keyof Specs & string)[] = [],
): LoadedCommand {
  return { options, common, run: run as Run<OptionSpecs> };
}

export const nameOf = ({ usage }: CommandSpec): string => usage.split(" ", 1)[0]!;

export function examplesOf(spec: CommandSpec): string[] {
  return "commands" in spec ? spec.commands.map((each) => examplesOf(each)[0]!) : spec.examples;
}

const EVERYDAY: CommandSpec[] = [
  {
    usage: "up",
    summary: "run a gateway and its workers on this machine",
    examples: [
      "stator up --model HuggingFaceTB/SmolLM2-135M-Instruct",
      "stator up --model Qwen/Qwen3-8B --device cuda",
      "stator up --engine openai --engine-url http://127.0.0.1:11434 --model qwen3:8b",
      "stator up -f mesh.yaml --dry-run",
    ],
    async load() {
      const { UP_COMMAND_OPTIONS, runUp } = await import("./commands/up.js");
      const common = ["model", "workers", "device", "port", "host", "apiKey"];
      return { ...loaded(UP_COMMAND_OPTIONS, (values, _, flags) => runUp(values, flags)), common };
    },
  },
  {
    usage: "chat [question...]",
    summary: "talk to a model",
    examples: ['stator chat "What is the capital of France?"', "stator chat --url http://gateway.internal:8000"],
    async load() {
      const { CHAT_OPTIONS, runChat } = await import("./commands/chat.js");
      return loaded(CHAT_OPTIONS, (values, words) => runChat(values, words.join(" ")), ["url"]);
    },
  },
  {
    usage: "status",
    summary: "list the mesh's instances",
    examples: ["stator status", "stator status --consul 127.0.0.1:8500 --json"],
    async load() {
      const { STATUS_OPTIONS, runStatus } = await import("./commands/status.js");
      return loaded(STATUS_OPTIONS, runStatus, ["url"]);
    },
  },
  {
    usage: "models",
    summary: "show, fill and free the caches of models",
    commands: [
      {
        usage: "list",
        summary: "show each model's size on disk, and whether it is in use",
        examples: ["stator models list"],
        async load() {
          const { LIST_OPTIONS, runList } = await import("./commands/models.js");
          return loaded(LIST_OPTIONS, runList);
        },
      },
      {
        usage: "pull <models...>",
        summary: "download and convert what a worker would need",
        examples: ["stator models pull Qwen/Qwen3-0.6B --precision q4"],
        async load() {
          const { PULL_OPTIONS, runPull } = await import("./commands/models-pull.js");
          return loaded(PULL_OPTIONS, runPull, ["precision", "device", "task", "contextLength"]);
        },
      },
      {
        usage: "rm <models...>",
        summary: "remove models that are not in use",
        examples: ["stator models rm Qwen/Qwen3-0.6B"],
        async load() {
          const { REMOVE_OPTIONS, runRemove } = await import("./commands/models.js");
          return loaded(REMOVE_OPTIONS, runRemove);
        },
      },
    ],
  },
  {
    usage: "install <what>",
    summary: "fetch what a device needs: cuda",
    examples: ["stator install cuda"],
    async load() {
      const { INSTALL_OPTIONS, runInstall } = await import("./commands/install.js");
      return loaded(INSTALL_OPTIONS, (values, [what]) => runInstall(values, what!));
    },
  },
];

const CHANGES: CommandSpec[] = [
  {
    usage: "scale <service> <count>",
    summary: "set how many replicas a service of a running mesh has",
    examples: ["stator scale worker 4"],
    async load() {
      const { SCALE_OPTIONS, runScale } = await import("./commands/scale.js");
      return loaded(SCALE_OPTIONS, (values, [service, count]) => runScale(values, service!, count!), ["url"]);
    },
  },
  {
    usage: "drain <instance>",
    summary: "stop an instance or a model's workers, and lose no answer",
    examples: ["stator drain Qwen/Qwen3-0.6B", "stator drain 10.0.0.7:7001 --timeout 60"],
    async load() {
      const { DRAIN_OPTIONS, runDrain } = await import("./commands/drain.js");
      return loaded(DRAIN_OPTIONS, (values, [target]) => runDrain(values, target!), ["url"]);
    },
  },
  {
    usage: "lora",
    summary: "list, add and remove the adapters of a running mesh",
    commands: [
      {
        usage: "list",
        summary: "show each adapter, and how many workers have it",
        examples: ["stator lora list"],
        async load() {
          const { LORA_COMMAND_OPTIONS, runList } = await import("./commands/lora.js");
          return loaded(LORA_COMMAND_OPTIONS, runList, ["url"]);
        },
      },
      {
        usage: "add <name> <path>",
        summary: "serve a folder or a hub id, in place of any adapter of that name",
        examples: ["stator lora add support ./adapters/support"],
        async load() {
          const { ADD_OPTIONS, runAdd } = await import("./commands/lora.js");
          return loaded(ADD_OPTIONS, runAdd, ["url"]);
        },
      },
      {
        usage: "rm <name>",
        summary: "stop serving an adapter",
        examples: ["stator lora rm support"],
        async load() {
          const { LORA_COMMAND_OPTIONS, runRemove } = await import("./commands/lora.js");
          return loaded(LORA_COMMAND_OPTIONS, runRemove, ["url"]);
        },
      },
    ],
  },
];

const ROLES: CommandSpec[] = [
  {
    usage: "gateway",
    summary: "serve every model in the mesh on one port",
    examples: ["stator gateway", "stator gateway --consul 127.0.0.1:8500 --api-keys-file keys.yaml"],
    async load() {
      const { GATEWAY_PROCESS_OPTIONS, runGateway } = await import("../roles/gateway-command.js");
      return loaded(GATEWAY_PROCESS_OPTIONS, runGateway, ["port", "host", "meshPort", "consul", "apiKey"]);
    },
  },
  {
    usage: "worker",
    summary: "run a model and join a mesh",
    examples: [
      "stator worker --model Qwen/Qwen3-0.6B --join 127.0.0.1:7000",
      "stator worker --engine vllm --engine-url http://127.0.0.1:8100 --consul 127.0.0.1:8500",
    ],
    async load() {
      const { WORKER_COMMAND_OPTIONS, runWorker } = await import("../roles/worker.js");
      return loaded(WORKER_COMMAND_OPTIONS, runWorker, ["model", "join", "consul", "host", "device", "engine"]);
    },
  },
  {
    usage: "router",
    summary: "pick workers for an outside front end",
    examples: ["stator router --consul 127.0.0.1:8500"],
    async load() {
      const { ROUTER_COMMAND_OPTIONS, runRouter } = await import("../roles/router.js");
      return loaded(ROUTER_COMMAND_OPTIONS, runRouter, ["port", "host", "consul", "router"]);
    },
  },
  {
    usage: "processor",
    summary: "turn chats with media into prompts for a model's workers",
    examples: ["stator processor --model HuggingFaceTB/SmolVLM-256M-Instruct --join 127.0.0.1:7000"],
    async load() {
      const { PROCESSOR_COMMAND_OPTIONS, runProcessor } = await import("../roles/processor.js");
      return loaded(PROCESSOR_COMMAND_OPTIONS, runProcessor, ["model", "join", "consul", "host"]);
    },
  },
  {
    usage: "encoder",
    summary: "turn pictures, clips and recordings into embeddings",
    examples: ["stator encoder --model HuggingFaceTB/SmolVLM-256M-Instruct --join 127.0.0.1:7000"],
    async load() {
      const { ENCODER_COMMAND_OPTIONS, runEncoder } = await import("../roles/encoder.js");
      return loaded(ENCODER_COMMAND_OPTIONS, runEncoder, ["model", "join", "consul", "host"]);
    },
  },
  {
    usage: "planner",
    summary: "scale a mesh file's services through Nomad, or publish the counts for KEDA",
    examples: ["stator planner -f mesh.yaml --consul 127.0.0.1:8500 --nomad-job stator"],
    async load() {
      const { PLANNER_COMMAND_OPTIONS, runPlanner } = await import("./commands/planner.js");
      return loaded(PLANNER_COMMAND_OPTIONS, (values, _, flags) => runPlanner(values, flags), ["file", "consul"]);
    },
  },
];

const CHECKS: CommandSpec[] = [
  {
    usage: "bench [reports...]",
    summary: "load an endpoint and report its speed, or compare reports",
    examples: ["stator bench --concurrency 8 --save-json before.json", "stator bench --compare before.json after.json"],
    async load() {
      const { BENCH_OPTIONS, runBench } = await import("./commands/bench.js");
      return loaded(BENCH_OPTIONS, runBench, ["url", "model", "workload", "requests", "concurrency"]);
    },
  },
  {
    usage: "conformance <address>",
    summary: "check the worker at HOST:PORT against the protocol",
    examples: ["stator conformance 127.0.0.1:7001 --join 127.0.0.1:7000"],
    async load() {
      const { CONFORMANCE_OPTIONS, runConformance } = await import("./commands/conformance.js");
      return loaded(CONFORMANCE_OPTIONS, (values, [address]) => runConformance(values, address!), ["join"]);
    },
  },
];

/** By their headings in the help. A command is loaded on demand, so that a worker does not wait for every role's modules. */
export const COMMANDS: Record<string, CommandSpec[]> = {
  Commands: EVERYDAY,
  "Changing a running mesh": CHANGES,
  "One role alone, for a mesh of several hosts": ROLES,
  "Measuring and checking": CHECKS,
};
