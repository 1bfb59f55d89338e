/** What vLLM's /metrics says. It says none of this under --disable-log-stats. */
export interface VllmMetrics {
  running: number;
  waiting: number;
  /** The share of the cache that running requests hold. */
  cacheUsage: number;
  preemptions: number;
  /** Prompt and generated tokens since vLLM started. */
  tokens: number;
  /** The settings of each data-parallel rank's cache, such as block_size. */
  caches: Record<string, string>[];
}

export function parseMetrics(text: string): VllmMetrics {
  const samplesOf = (name: string): RegExpExecArray[] => [
    ...text.matchAll(new RegExp(`^vllm:${name}\\{(.*)\\} (\\S+)$`, "gm")),
  ];
  const sumOf = (name: string): number => samplesOf(name).reduce((sum, [, , value]) => sum + (Number(value) || 0), 0);
  const caches = samplesOf("cache_config_info").map(([, labels]) =>
    Object.fromEntries([...labels!.matchAll(/(\w+)="((?:[^"\\]|\\.)*)"/g)].map(([, name, value]) => [name, value])),
  );
  return {
    running: sumOf("num_requests_running"),
    waiting: sumOf("num_requests_waiting"),
    cacheUsage: sumOf("kv_cache_usage_perc") / Math.max(caches.length, 1),
    preemptions: sumOf("num_preemptions_total"),
    tokens: sumOf("prompt_tokens_total") + sumOf("generation_tokens_total"),
    caches,
  };
}
