import { Busboy, type BusboyInstance } from "@fastify/busboy";
import { Code, invalid, messageOf, StatorError } from "../common/stator-error.js";
import { BodyReader, Gathered } from "./body-reader.js";
import { HttpError } from "./errors.js";
import type { HttpRequest } from "./types.js";
import { type Upload, uploads } from "./uploads.js";

const MAX_PARTS = 256;
const MAX_FIELD_BYTES = 64 * 1024;
const SLICE_BYTES = 64 * 1024;
/** Of parsing one slice, in microseconds. */
const SLICE_WORK = 500;

export interface FormRules {
  /** The part that is the file, whether or not it has a file name or a content type. All others are text. */
  fileField: string;
  mostFileBytes: number;
  mostBytes: number;
}

export interface FormBody {
  /** Every value of each text field, in order. */
  fields: Map<string, string[]>;
  file: Buffer | undefined;
  /** About how many bytes of memory it takes while it is kept and passed on. */
  weight: number;
}

/** Reads a multipart/form-data body into memory, within the upload budget. */
export async function readFormBody(request: HttpRequest, rules: FormRules): Promise<FormBody> {
  const upload = uploads.begin();
  const reader = new BodyReader(request);
  let parser: FormParser | undefined;
  try {
    const { "content-type": type = "", "content-encoding": encoding = "identity" } = request.headers;
    if (!/^multipart\/form-data\s*;/i.test(type))
      throw invalid("Content-Type", "must be multipart/form-data with a boundary", type);
    if (encoding.toLowerCase() !== "identity") throw invalid("Content-Encoding", "must be identity", encoding);
    const declared = Number(request.headers["content-length"]);
    if (declared > rules.mostBytes) throw tooLarge(rules, `a body of ${declared}`);
    parser = new FormParser(type, rules);
    return await parse(reader, upload, parser, rules);
  } finally {
    reader.discard();
    parser?.free();
    upload.end();
  }
}

async function parse(reader: BodyReader, upload: Upload, parser: FormParser, rules: FormRules): Promise<FormBody> {
  let length = 0;
  for (let slice = await reader.read(SLICE_BYTES, upload); slice.length > 0; ) {
    length += slice.length;
    if (length > rules.mostBytes) throw tooLarge(rules, `a body of over ${rules.mostBytes}`);
    await upload.pace(SLICE_WORK);
    await parser.write(slice);
    slice = await reader.read(SLICE_BYTES, upload);
  }
  await parser.end();
  await upload.pace(length / 1000);
  const { fields, file } = parser;
  if (file && file.length > rules.mostFileBytes) throw tooLarge(rules, String(file.length));
  return { fields, file: file?.join(), weight: 3 * length };
}

/** Busboy's events, as promises that reject at the first fault. */
class FormParser {
  readonly fields = new Map<string, string[]>();
  file: Gathered | undefined;
  readonly #busboy: BusboyInstance;
  readonly #finished: Promise<void>;

  constructor(type: string, { fileField }: FormRules) {
    try {
      this.#busboy = new Busboy({
        headers: { "content-type": type },
        isPartAFile: (name) => name === fileField,
        limits: { parts: MAX_PARTS, files: 1, fieldSize: MAX_FIELD_BYTES },
      });
    } catch (cause) {
      throw malformed(cause);
    }
    this.#finished = new Promise((resolve, reject) => {
      const fail = (cause: unknown): void => reject(malformed(cause));
      this.#busboy
        .on("file", (_name, stream) => {
          this.file = new Gathered();
          stream.on("data", (chunk: Buffer) => this.file?.add(chunk)).on("error", fail);
        })
        .on("field", (name: string | undefined, value, _isNameCut, isCut) => {
          if (name === undefined) return reject(refusal("must have a name in each part, got one without"));
          if (isCut) {
            const rule = `must have at most ${MAX_FIELD_BYTES} bytes, got more: only the part "${fileField}" holds a file`;
            return reject(refusal(rule, name.slice(0, 80)));
          }
          this.fields.set(name, [...(this.fields.get(name) ?? []), value]);
        })
        .on("filesLimit", () => reject(refusal("must be given once, got more", fileField)))
        .on("partsLimit", () => reject(refusal(`must have at most ${MAX_PARTS} parts, got more`)))
        .on("error", fail)
        .on("finish", resolve);
    });
    // A fault may come while the client's next bytes are awaited.
    this.#finished.catch(() => {});
  }

  write(slice: Buffer): Promise<unknown> {
    return Promise.race([this.#finished, new Promise((resolve) => this.#busboy.write(slice, resolve))]);
  }

  end(): Promise<void> {
    this.#busboy.end();
    return this.#finished;
  }

  /** Refused uploads would otherwise pile up far past their budget before the garbage collector came. */
  free(): void {
    this.file?.free();
    this.file = undefined;
  }
}

function malformed(cause: unknown): StatorError {
  return new StatorError(Code.InvalidArgument, `the body must be a multipart form: ${messageOf(cause)}`, { cause });
}

function refusal(rule: string, field?: string): StatorError {
  return new StatorError(Code.InvalidArgument, `${field ?? "the form"} ${rule}`, { field });
}

function tooLarge({ fileField, mostFileBytes }: FormRules, size: string): HttpError {
  return new HttpError(413, `${fileField} must have at most ${mostFileBytes} bytes, got ${size}`);
}
