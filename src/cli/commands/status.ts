import { z } from "zod";
import { textTable } from "../../common/text-table.js";
import type { DeclaredService, InstanceStatus } from "../../mesh/mesh-status.js";
import { MESH_SOURCE_OPTIONS, readMesh } from "../../roles/operator.js";
import { printable } from "../../telemetry/logger.js";
import { option, type Values } from "../options/option-spec.js";

export const STATUS_OPTIONS = {
  ...MESH_SOURCE_OPTIONS,
  json: option(z.boolean().default(false), "", "print what /v1/mesh gives"),
};

const HEADINGS = ["ID", "ROLE", "STATE", "MODEL", "ADDRESS", "PID", "REQUESTS", "KV USED"];
const SERVICE_HEADINGS = ["SERVICE", "MODEL", "WANTED", "RANGE", "WHY"];

export async function runStatus(values: Values<typeof STATUS_OPTIONS>): Promise<void> {
  const status = await readMesh(values);
  if (values.json) {
    process.stdout.write(`${JSON.stringify(status, null, 2)}\n`);
    return;
  }
  const all = [...status.gateways, ...status.instances].flatMap((instance) => [instance, ...(instance.ranks ?? [])]);
  process.stdout.write(textTable([HEADINGS, ...all.map(toRow)]));
  // Those that run as they were declared are in the table above.
  const changing =
    status.services?.filter((each) => each.minReplicas < each.maxReplicas || each.reason || each.failure) ?? [];
  if (changing.length > 0) process.stdout.write(`\n${textTable([SERVICE_HEADINGS, ...changing.map(toServiceRow)])}`);
  for (const { id, failure, setAside } of all) {
    const problem = failure
      ? `failed: ${failure}`
      : setAside && `is set aside as ${setAside.reason}: ${setAside.cause}`;
    if (problem) process.stdout.write(`${printable(`${id} ${problem}`)}\n`);
  }
}

function toServiceRow({ name, model, replicas, minReplicas, maxReplicas, reason, failure }: DeclaredService): string[] {
  const range = minReplicas < maxReplicas ? `${minReplicas} to ${maxReplicas}` : "-";
  return [name, model || "-", String(replicas), range, failure ? `it cannot start: ${failure}` : reason || "-"].map(
    printable,
  );
}

function toRow(status: InstanceStatus): string[] {
  const { id, rank, state, model, address, pid, activeRequests, stats } = status;
  const role = rank === undefined ? status.role : `  rank ${rank}`;
  const kvUsed = stats.totalBlocks ? `${Math.round((100 * (stats.usedBlocks ?? 0)) / stats.totalBlocks)}%` : "-";
  return [id, role, state, model ?? "-", address, String(pid || "-"), String(activeRequests), kvUsed].map(printable);
}
