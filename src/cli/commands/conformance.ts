import { readFile } from "node:fs/promises";
import { fromJsonString } from "@bufbuild/protobuf";
import { z } from "zod";
import { parseAddress } from "../../common/address.js";
import { Code, messageOf, quote, StatorError } from "../../common/stator-error.js";
import { checkWorker, DEFAULT_RULE_TIMEOUT_MS, RULE_NAMES, type RuleResult } from "../../conformance/check-worker.js";
import { findCard } from "../../conformance/find-card.js";
import { type ModelCard, ModelCardSchema } from "../../gen/stator/v1/model_card_pb.js";
import type { Mesh } from "../../mesh/mesh.js";
import { asOperator, OPERATOR_OPTIONS, registryOf } from "../../roles/operator.js";
import { namespaceOf } from "../../roles/server-setup.js";
import { printable } from "../../telemetry/logger.js";
import { option, type Values } from "../options/option-spec.js";

export const CONFORMANCE_OPTIONS = {
  ...OPERATOR_OPTIONS,
  card: option(z.string().min(1).optional(), "file", "the worker's ModelCard as JSON, if no registry lists it"),
  timeout: option(
    z
      .number()
      .min(0.1)
      .max(3600)
      .default(DEFAULT_RULE_TIMEOUT_MS / 1000),
    "seconds",
    "how long each rule may take",
  ),
  json: option(z.boolean().default(false), "", "print the results as JSON"),
};
type ConformanceValues = Values<typeof CONFORMANCE_OPTIONS>;

const NAME_WIDTH = Math.max(...RULE_NAMES.map((name) => name.length));

export async function runConformance(values: ConformanceValues, address: string): Promise<void> {
  parseAddress(address, "the worker's address");
  const report = await asOperator(values, async (mesh) =>
    checkWorker(address, {
      card: await cardOf(values, mesh, address),
      security: mesh.security.client,
      timeoutMs: values.timeout * 1000,
      onResult: values.json ? undefined : (result) => process.stdout.write(lineOf(result)),
    }),
  );
  const count = (wanted: string): number => report.results.filter(({ status }) => status === wanted).length;
  const summary = `\n${count("pass")} passed, ${count("fail")} failed, ${count("skip")} skipped. The rules are in docs/reference/development/protocol.md.`;
  process.stdout.write(`${values.json ? JSON.stringify(report, null, 2) : summary}\n`);
  if (!report.passed) process.exitCode = 1;
}

async function cardOf(values: ConformanceValues, mesh: Mesh, address: string): Promise<ModelCard | undefined> {
  if (values.card !== undefined) return readCard(values.card);
  return registryOf(values) ? findCard(mesh.registry, namespaceOf(values), address) : undefined;
}

async function readCard(path: string): Promise<ModelCard> {
  try {
    return fromJsonString(ModelCardSchema, await readFile(path, "utf8"));
  } catch (cause) {
    const message = `--card must be a file that holds a ModelCard as JSON, got ${quote(path)}: ${messageOf(cause)}`;
    throw new StatorError(Code.InvalidArgument, message, { field: "--card", cause });
  }
}

function lineOf(result: RuleResult): string {
  if (result.status === "pass") return `pass  ${result.rule}\n`;
  const name = result.rule.padEnd(NAME_WIDTH);
  if (result.status === "skip") return `skip  ${name}  ${result.reason}\n`;
  const indent = " ".repeat(NAME_WIDTH + 8);
  return `FAIL  ${name}  expected ${printable(result.expected)}\n${indent}got ${printable(result.got)}\n`;
}
