import { pause } from "../../common/abort.js";
import { Code, StatorError } from "../../common/stator-error.js";
import type { EngineHttp } from "../../engine/outside/engine-http.js";
import { Reminder } from "../../telemetry/reminder.js";
import type { LoadHooks } from "./definition.js";

const RETRY_MS = 500;
const AWAY = [Code.Unavailable, Code.Internal, Code.ResourceExhausted];
/** After an outage the address is known to be right, so the last two mean a proxy whose server is down. */
const AWAY_AFTER_OUTAGE = [...AWAY, Code.NotFound, Code.FailedPrecondition];

export interface Wait {
  isAfterOutage?: boolean;
  /** For a launched server, whose own log tells how far it is. */
  isQuiet?: boolean;
}

/** Repeats `attempt` for as long as the engine is away. Throws if it is there but cannot be served, or on an abort. */
export async function untilAnswered<Result>(
  { name, url }: EngineHttp,
  { signal, logger }: LoadHooks,
  { isAfterOutage, isQuiet }: Wait,
  attempt: () => Promise<Result>,
): Promise<Result> {
  for (const reminder = new Reminder(); ; ) {
    signal?.throwIfAborted();
    try {
      return await attempt();
    } catch (cause) {
      signal?.throwIfAborted();
      const error = StatorError.from(cause);
      if (!(isAfterOutage ? AWAY_AFTER_OUTAGE : AWAY).includes(error.code)) throw withAdvice(error, url);
      if (reminder.isDue(error.message))
        logger[isQuiet ? "debug" : "warn"]({ cause: error.message }, `waiting for ${name} at ${url}`);
      await pause(Math.max(RETRY_MS, 1000 * (error.retryAfterSeconds ?? 0)), signal);
    }
  }
}

function withAdvice(error: StatorError, url: string): StatorError {
  const advice = {
    [Code.Unauthenticated]: "give its key in STATOR_ENGINE_API_KEY or --engine-api-key-file",
    [Code.NotFound]: `check --engine, and that ${url} is the server's root`,
  }[error.code as Code.Unauthenticated | Code.NotFound];
  return advice ? new StatorError(Code.FailedPrecondition, `${error.message}; ${advice}`, { cause: error }) : error;
}
