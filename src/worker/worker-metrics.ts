import { type Metric, metricsOfStats } from "../telemetry/metrics.js";
import { type RequestStats, requestMetrics } from "../telemetry/request-stats.js";

export function workerMetrics(stats: () => Record<string, number>, requests: RequestStats): Metric[] {
  return [
    ...requestMetrics("stator_worker", () => [[{}, requests]]),
    ...metricsOfStats(stats, [
      ["running", "stator_worker_running_requests", "Requests in the engine's batch."],
      ["waiting", "stator_worker_waiting_requests", "Requests in its queue."],
      ["prefillTokens", "stator_worker_queued_prompt_tokens", "Prompt tokens that it has yet to compute."],
      ["runningInputs", "stator_worker_running_inputs", "Inputs that are being embedded or scored."],
      ["waitingInputs", "stator_worker_waiting_inputs", "Inputs that are tokenized, and wait for a batch."],
      ["batches", "stator_worker_embedding_batches_total", "Batches of inputs that were embedded or scored."],
      ["usedBlocks", "stator_worker_kv_used_blocks", "KV blocks that requests and transfers hold."],
      ["cachedBlocks", "stator_worker_kv_cached_blocks", "KV blocks that a prompt could reuse."],
      ["totalBlocks", "stator_worker_kv_capacity_blocks", "KV blocks that there is room for."],
      ["computedPromptTokens", "stator_worker_computed_prompt_tokens_total", "Prompt tokens computed here."],
      ["preemptions", "stator_worker_preemptions_total", "Requests put back in the queue for lack of KV blocks."],
      ["pauses", "stator_worker_pauses_total", "Answers that were paused for a higher priority or a fair share."],
      ["pulledBlocks", "stator_worker_kv_pulled_blocks_total", "KV blocks received from other workers."],
      ["sentBlocks", "stator_worker_kv_sent_blocks_total", "KV blocks sent to other workers."],
      ["leases", "stator_worker_kv_open_transfers", "Transfers that this worker is sending."],
      ["failedPulls", "stator_worker_kv_failed_transfers_total", "Transfers that failed, and were computed here."],
      ["offloadedBlocks", "stator_worker_kv_offloaded_blocks_total", "KV blocks copied to host memory or disk."],
      ["restoredBlocks", "stator_worker_kv_restored_blocks_total", "KV blocks read back from there."],
      ["skippedOffloads", "stator_worker_kv_skipped_offloads_total", "Prefixes not copied, as too many were waiting."],
      ["tierFailures", "stator_worker_kv_tier_failures_total", "Reads and writes there that failed or took too long."],
      ["remotePrefills", "stator_worker_remote_prefills_total", "Prompts that a prefill worker computed for this one."],
    ]),
  ];
}
