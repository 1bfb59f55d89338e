import { create } from "@bufbuild/protobuf";
import { pause, settlesWithin, withAbortScope } from "../../common/abort.js";
import { messageOf } from "../../common/stator-error.js";
import { checkInstance } from "../../discovery/check-instance.js";
import { Health, HealthCheckResponse_ServingStatus as Status } from "../../gen/health/v1/health_pb.js";
import { ControlService, type GetStatusResponse } from "../../gen/stator/v1/control_pb.js";
import { ModelFileService } from "../../gen/stator/v1/model_file_pb.js";
import { InstanceSchema } from "../../gen/stator/v1/register_pb.js";
import { TextModel } from "../../prompt/text-model.js";
import { DEFAULT_PEER_TIMEOUT_MS } from "../../rpc/grpc-channel.js";
import { hubTextFiles, receiveTextFiles, type TextFiles } from "../../tokenizer/text-files.js";
import { BASICS, type Rule, rule } from "../rule.js";
import { isUnimplemented, STORY, skipIfUnserved, type Trial } from "../trial.js";
import { Breach, demand, Skip } from "../verdict.js";

/** How long a health watch must stay open, to show that its server does not end it after the first status. */
const WATCH_MS = 100;
const STOP_WORK_MS = 3000;

export const SERVICE_RULES: Rule[] = [
  rule("card", [], async (trial) => {
    const record = { id: "worker", endpoint: "any.any.any", address: "localhost:1", card: trial.needCard() };
    try {
      checkInstance(create(InstanceSchema, record));
    } catch (error) {
      throw new Breach("a card that gateways accept", messageOf(error));
    }
  }),
  rule("health", [], async (trial) => {
    const served = [await isServed(checkHealth(trial)), await isServed(watchHealth(trial))];
    if (!served.includes(true)) throw new Skip("optional: grpc.health.v1 is not served");
  }),
];

export const TOKENIZER_RULE: Rule = rule("tokenizer", [], async (trial) => {
  trial.needTokens();
  const { subject } = trial;
  const source = subject.card?.tokenizer?.source;
  try {
    const files = source?.case === "hubId" ? await hubTextFiles(source.value) : await fetchFiles(trial);
    subject.tokenizer = TextModel.load(files);
  } catch (error) {
    if (!source?.case && isUnimplemented(error))
      throw new Skip("ModelFileService is not served, and no card names a hub id");
    throw new Breach("tokenizer files that a gateway can load", messageOf(error));
  }
  subject.prompt = await subject.tokenizer.encodeText(STORY);
});

export const STATUS_RULE: Rule = rule("status", [], async (trial) => {
  demand(!(await statusOf(trial)).draining, "a worker that is not draining", "draining: true");
});

export const DISCONNECT_RULE: Rule = rule("disconnect", [...BASICS, "status"], async (trial) => {
  if (!(await becomesIdle(trial))) throw new Skip("needs a worker that has no other requests");
  await withAbortScope(trial.signal, async ({ signal }) => {
    const stream = trial.open(signal);
    const long = stream.start(trial.longRequest());
    await stream.until(() => long.outputs.length > 0, "a first output");
    if (long.last) throw new Skip("the answer ended too soon to be cut off");
  });
  demand(await becomesIdle(trial), "no active request once its stream is gone", `one after ${STOP_WORK_MS} ms`);
});

async function isServed(check: Promise<void>): Promise<boolean> {
  try {
    await check;
    return true;
  } catch (error) {
    if (isUnimplemented(error)) return false;
    throw error;
  }
}

async function checkHealth({ subject, signal }: Trial): Promise<void> {
  const { status } = await subject.channel.client(Health).check({}, { signal, timeoutMs: DEFAULT_PEER_TIMEOUT_MS });
  demand(status === Status.SERVING, 'Check to say SERVING for the service ""', Status[status]);
}

async function watchHealth({ subject, signal }: Trial): Promise<void> {
  const statuses = subject.channel.client(Health).watch({}, { signal })[Symbol.asyncIterator]();
  const first = statuses.next();
  const expected = 'Watch to say SERVING at once for the service ""';
  demand(await settlesWithin(first, DEFAULT_PEER_TIMEOUT_MS), expected, `nothing in ${DEFAULT_PEER_TIMEOUT_MS} ms`);
  const { done, value } = await first;
  demand(value?.status === Status.SERVING, expected, done ? "the end of the call" : Status[value.status]!);
  const second = statuses.next();
  demand(!(await settlesWithin(second, WATCH_MS)) || !(await second).done, "Watch to stay open", "the end of the call");
}

function fetchFiles({ subject, signal }: Trial): Promise<TextFiles> {
  return receiveTextFiles(subject.channel.client(ModelFileService).getTokenizerFiles({}, { signal }), "the worker");
}

function statusOf({ subject, signal }: Trial): Promise<GetStatusResponse> {
  return subject.channel.client(ControlService).getStatus({}, { signal }).catch(skipIfUnserved("ControlService"));
}

async function becomesIdle(trial: Trial): Promise<boolean> {
  const deadline = performance.now() + STOP_WORK_MS;
  while ((await statusOf(trial)).activeRequests > 0) {
    if (performance.now() > deadline) return false;
    await pause(20);
  }
  return true;
}
