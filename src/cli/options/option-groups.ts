/** The headings of the help and of the options' page, in their order. */
export const OPTION_GROUPS = {
  model: "Model",
  compute: "Computing",
  cache: "KV cache",
  outside: "Outside engines",
  lora: "LoRA adapters",
  media: "Pictures, clips and recordings",
  scaling: "Scaling",
  routing: "Routing",
  queue: "Queues and failover",
  access: "Guarding the public port",
  prefill: "Prefill workers",
  ranks: "Data-parallel ranks",
  workload: "Workload",
  trace: "Replaying a trace",
  pace: "Pace of requests",
  report: "Reports",
  client: "Calling a gateway",
  network: "Addresses and discovery",
  security: "Security inside the mesh",
  telemetry: "Logs, metrics and traces",
} as const;

export type OptionGroup = keyof typeof OPTION_GROUPS;
