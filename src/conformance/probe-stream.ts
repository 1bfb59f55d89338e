import type { MessageInitShape } from "@bufbuild/protobuf";
import { Mailbox } from "../common/mailbox.js";
import { Notifier } from "../common/notifier.js";
import { Code, quote, StatorError } from "../common/stator-error.js";
import { type GenerateRequestSchema, GenerateService, type Output } from "../gen/stator/v1/generate_pb.js";
import { outputSize, type StartInit } from "../rpc/generate/types.js";
import type { GrpcChannel } from "../rpc/grpc-channel.js";
import { Reply } from "./reply.js";
import { Breach, demand } from "./verdict.js";

const MAX_KEPT_BYTES = 8 * 1024 * 1024;

/** A Generate stream that keeps all that comes, where a gateway's would drop what breaks the rules. */
export class ProbeStream {
  /** Outputs whose ids are those of no request. */
  readonly strays = new Reply("");
  /** Set once the call is over. */
  ending: "OK" | StatorError | undefined;
  readonly #commands = new Mailbox<MessageInitShape<typeof GenerateRequestSchema>>();
  readonly #replies = new Map<string, Reply>();
  readonly #changes = new Notifier();

  constructor(
    channel: GrpcChannel,
    private readonly signal: AbortSignal,
    /** Hears of each output that breaks the rule of one last output. */
    private readonly onBadEnd: (what: string) => void,
  ) {
    void this.#read(channel);
  }

  start(start: StartInit, requestId = `r${this.#replies.size}`): Reply {
    const reply = new Reply(requestId);
    this.#replies.set(requestId, reply);
    this.#commands.push({ command: { case: "start", value: { ...start, requestId } as StartInit } });
    return reply;
  }

  cancel(requestId: string): void {
    this.#commands.push({ command: { case: "cancel", value: { requestId } } });
  }

  halfClose(): void {
    this.#commands.close();
  }

  /** Throws a Breach if the stream ends, or the rule's time does, before `condition` holds. */
  async until(condition: () => unknown, expected: string, reply?: Reply): Promise<void> {
    await this.#changes.until(() => !!condition() || this.ending !== undefined, { signal: this.signal });
    if (condition()) return;
    const ending = this.signal.aborted ? "the time limit" : describeEnding(this.ending!);
    throw new Breach(expected, reply?.outputs.length ? `${reply}, then ${ending}` : `nothing before ${ending}`);
  }

  /** Waits for the last output, whether it has a finish or an error. */
  async ended(reply: Reply, expected = "a last output"): Promise<Reply> {
    await this.until(() => reply.last, expected, reply);
    return reply;
  }

  async finished(reply: Reply, expected = "an answer that ends with a finish"): Promise<Reply> {
    demand((await this.ended(reply, expected)).reason, expected, `${reply}`);
    return reply;
  }

  async #read(channel: GrpcChannel): Promise<void> {
    let size = 0;
    try {
      const responses = channel.client(GenerateService).generate(this.#commands, { signal: this.signal });
      for await (const { outputs } of responses) {
        for (const output of outputs) {
          size += outputSize(output);
          this.#deliver(output);
        }
        if (size > MAX_KEPT_BYTES) throw new StatorError(Code.Canceled, `more than ${MAX_KEPT_BYTES} bytes came`);
        this.#changes.notify();
      }
      this.ending = "OK";
    } catch (error) {
      this.ending = StatorError.from(error);
    }
    this.#commands.close();
    this.#changes.notify();
  }

  #deliver(output: Output): void {
    const reply = this.#replies.get(output.requestId) ?? this.strays;
    if (output.finish && output.error) this.onBadEnd("an output with both a finish and an error");
    if (reply.last && reply !== this.strays) this.onBadEnd(`another output after ${reply}`);
    else reply.add(output);
  }
}

export function describeEnding(ending: "OK" | StatorError): string {
  const status = ending === "OK" ? ending : `${Code[ending.code]} ${quote(ending.message)}`;
  return `the end of the stream, with the status ${status}`;
}
