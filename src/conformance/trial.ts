import { randomInt } from "node:crypto";
import type { Message } from "@bufbuild/protobuf";
import { BinaryWriter, WireType } from "@bufbuild/protobuf/wire";
import { Code, StatorError } from "../common/stator-error.js";
import type { Sampling } from "../gen/stator/v1/generate_pb.js";
import { type ModelCard, ModelKind } from "../gen/stator/v1/model_card_pb.js";
import type { TextModel } from "../prompt/text-model.js";
import type { StartInit } from "../rpc/generate/types.js";
import type { GrpcChannel } from "../rpc/grpc-channel.js";
import { ProbeStream } from "./probe-stream.js";
import type { Reply } from "./reply.js";
import { Breach, demand, Skip } from "./verdict.js";

/** Open-ended, so that a real model has close choices for a penalty or a seed to change. */
export const STORY = "Once upon a time";
const LONG_TEXT = `Write a story of 2000 words. ${"Make it long. ".repeat(20)}`;
const LONG_ANSWER_TOKENS = 1000;
const REFERENCE_TOKENS = 16;
/** Ids that any vocabulary has, past the special tokens at its start. */
export const PLAIN_IDS = { first: 100, end: 250 };
/** More than the most that a client can send to a gateway. */
export const LARGE_MESSAGE_BYTES = 17 * 1024 * 1024;
const UNUSED_FIELD = 100_000;

export type Changes = Omit<StartInit, "sampling" | "$typeName"> & { sampling?: Partial<Omit<Sampling, "$typeName">> };

/** The worker under test, and what the rules have learnt of it so far. */
export interface Subject {
  readonly channel: GrpcChannel;
  readonly card: ModelCard | undefined;
  /** The names of the rules that it has kept. */
  readonly passed: Set<string>;
  takesText: boolean;
  prompt: number[];
  tokenizer?: TextModel;
  reference?: Reply;
  /** The first output, on any stream, that broke the rule of one last output. */
  badEnd?: string;
}

/** One rule's run against the worker. Whatever it leaves running is cancelled when `signal` aborts. */
export class Trial {
  constructor(
    readonly subject: Subject,
    readonly signal: AbortSignal,
  ) {}

  /** This and the next two skip the rule if the worker does not have what they name. */
  needCard(): ModelCard {
    if (!this.subject.card) throw new Skip("needs the model card: give --join, --consul or --card");
    return this.subject.card;
  }

  needTokens(): void {
    if (this.subject.takesText) throw new Skip("only for a worker that takes tokens");
  }

  needTokenizer(): TextModel {
    if (!this.subject.tokenizer) throw new Skip("needs the tokenizer");
    return this.subject.tokenizer;
  }

  open(signal: AbortSignal = this.signal): ProbeStream {
    return new ProbeStream(this.subject.channel, signal, (what) => {
      this.subject.badEnd ??= what;
    });
  }

  /** A short greedy request, with every field set that a gateway sets. */
  request({ sampling, ...changes }: Changes = {}): StartInit {
    const { card, takesText, prompt } = this.subject;
    const neutral = { topK: 0, topP: 1, minP: 0, presencePenalty: 0, frequencyPenalty: 0, repetitionPenalty: 1 };
    return {
      model: card?.name ?? "",
      input: takesText ? this.textInput(STORY) : tokensInput(prompt),
      maxTokens: 2,
      ignoreEos: !takesText && !changes.constraint,
      sampling: { ...neutral, temperature: 0, seed: 1n, ...sampling },
      ...changes,
    };
  }

  /** One that is meant to be cancelled. */
  longRequest(): StartInit {
    const { card, takesText, prompt } = this.subject;
    const maxTokens = Math.min(LONG_ANSWER_TOKENS, (card?.contextLength || Infinity) - prompt.length);
    return this.request({ maxTokens, ...(takesText && { input: this.textInput(LONG_TEXT) }) });
  }

  textInput(content: string): NonNullable<StartInit["input"]> {
    const kinds = this.subject.card?.kinds ?? [];
    if (kinds.length > 0 && !kinds.includes(ModelKind.CHAT)) return { case: "text", value: content };
    return { case: "chat", value: { messages: [{ role: "user", content }] } };
  }

  /** Runs a request on a stream of its own. It must end with a finish. */
  ask(changes: Changes = {}): Promise<Reply> {
    const stream = this.open();
    return stream.finished(stream.start(this.request(changes)));
  }

  /** The greedy answer to the usual prompt. */
  async reference(): Promise<Reply> {
    this.subject.reference ??= await this.ask({ maxTokens: REFERENCE_TOKENS });
    return this.subject.reference;
  }

  /** The input with which a gateway would move an answer here. */
  continuing(answer: readonly number[]): NonNullable<StartInit["input"]> {
    return tokensInput([...this.subject.prompt, ...answer], answer.length);
  }
}

export function tokensInput(ids: number[], generatedCount = 0): NonNullable<StartInit["input"]> {
  return { case: "tokens", value: { ids, generatedCount } };
}

/** A prompt that no cache has. */
export function freshTokens(length: number): number[] {
  return Array.from({ length }, () => randomInt(PLAIN_IDS.first, PLAIN_IDS.end));
}

/** The bulk is in a field that no version has, so that it costs the model nothing. */
export function enlarged<Request extends Message>(request: Request, bytes = LARGE_MESSAGE_BYTES): Request {
  const data = new BinaryWriter().bytes(new Uint8Array(bytes)).finish();
  return { ...request, $unknown: [{ no: UNUSED_FIELD, wireType: WireType.LengthDelimited, data }] };
}

/** The INVALID_ARGUMENT with which a call must fail. `what` names its fault. */
export async function refusalOf(call: Promise<unknown>, what: string): Promise<StatorError> {
  const expected = `INVALID_ARGUMENT for ${what}`;
  try {
    await call;
  } catch (error) {
    if (!(error instanceof StatorError)) throw error;
    demand(error.code === Code.InvalidArgument, expected, `${Code[error.code]}: ${error.message}`);
    return error;
  }
  throw new Breach(expected, "a response");
}

export function isUnimplemented(error: unknown): boolean {
  return StatorError.from(error).code === Code.Unimplemented;
}

/** For a `catch` on a call that a worker need not serve. */
export function skipIfUnserved(name: string): (error: unknown) => never {
  return (error) => {
    throw isUnimplemented(error) ? new Skip(`optional: ${name} is not served`) : error;
  };
}
