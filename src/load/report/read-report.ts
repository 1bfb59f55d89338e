import { createReadStream } from "node:fs";
import { buffer } from "node:stream/consumers";
import { parseWith } from "../../common/parse-with.js";
import { Code, messageOf, StatorError } from "../../common/stator-error.js";
import { encodingOf } from "../workloads/text-lines.js";
import { type Report, reportSchema } from "./report.js";

const MAX_REPORT_BYTES = 2 ** 24;

export async function readReport(path: string): Promise<Report> {
  try {
    const bytes = await buffer(createReadStream(path, { end: MAX_REPORT_BYTES }));
    if (bytes.length > MAX_REPORT_BYTES) throw new Error(`it is larger than ${MAX_REPORT_BYTES} bytes`);
    return parseWith(reportSchema, JSON.parse(new TextDecoder(encodingOf(bytes)).decode(bytes)), "the file");
  } catch (cause) {
    throw new StatorError(Code.InvalidArgument, `cannot read the report ${path}: ${messageOf(cause)}`, { cause });
  }
}
