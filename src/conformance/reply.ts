import { quote } from "../common/stator-error.js";
import { ErrorCode, FinishReason, type Output } from "../gen/stator/v1/generate_pb.js";

/** What has come for one request, up to its last output. */
export class Reply {
  readonly outputs: Output[] = [];
  readonly tokens: number[] = [];
  text = "";
  last: Output | undefined;
  #firstAt = 0;
  #latestAt = 0;

  constructor(readonly id: string) {}

  get reason(): FinishReason | undefined {
    const finish = this.last?.finish;
    return finish && (finish.reason || FinishReason.STOP);
  }

  get errorCode(): ErrorCode | undefined {
    return this.last?.error?.code;
  }

  /** Equal for equal answers, from either kind of worker. */
  get content(): string {
    return this.text || this.tokens.join(" ");
  }

  /** From the first output to the latest. */
  get streamedMs(): number {
    return this.#latestAt - this.#firstAt;
  }

  add(output: Output): void {
    this.#latestAt = performance.now();
    this.#firstAt ||= this.#latestAt;
    this.outputs.push(output);
    for (const token of output.tokenIds) this.tokens.push(token);
    this.text += output.text;
    if (output.finish || output.error) this.last = output;
  }

  toString(): string {
    const { tokens, text, reason, last } = this;
    const body = text ? `the text ${quote(text)}` : tokens.length > 0 && `${tokens.length} tokens ${quote(tokens)}`;
    const error =
      last?.error && `the error ${ErrorCode[last.error.code] ?? last.error.code} ${quote(last.error.message)}`;
    const end = error ?? (reason ? `the finish ${FinishReason[reason] ?? reason}` : "no last output");
    return body ? `${body} and ${end}` : end;
  }
}
