import { pino } from "pino";

type LogMethod = (fields: Record<string, unknown>, message: string) => void;

/** The part of pino's interface that Stator uses. */
export interface Logger {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}

export const LOG_LEVELS = ["debug", "info", "warn", "error", "silent"] as const;
export type LogLevel = (typeof LOG_LEVELS)[number];

export const LOG_FORMATS = ["text", "json"] as const;
export type LogFormat = (typeof LOG_FORMATS)[number];

/** Set by a process that is stopping because of an error, so that the lines of an orderly stop do not bury that. */
export const logging = { isInfoMuted: false };

/** Logs to standard error, a line for each event. As text, a field named `stack` follows on lines of its own. */
export function createLogger(name: string, level: LogLevel, format: LogFormat = "text"): Logger {
  return pino(
    { name, level, base: {}, formatters: { level: (label) => ({ level: label }) } },
    {
      write(line) {
        if (logging.isInfoMuted && JSON.parse(line).level === "info") return;
        process.stderr.write(format === "json" ? line : toText(line));
      },
    },
  );
}

function toText(line: string): string {
  const { time, level, name, msg, stack, ...fields } = JSON.parse(line) as Record<string, unknown>;
  const details = Object.entries(fields).map(([key, value]) => ` ${key}=${JSON.stringify(value)}`);
  const clock = new Date(time as number).toTimeString().slice(0, 8);
  const event = `${clock} ${String(level).padEnd(5)} ${name}: ${msg}${details.join("")}`;
  // A stack repeats its error's message, which may hold outside text. Indented, no line of it can pass for an event.
  const stackLines = typeof stack === "string" ? stack.split("\n").map((text) => `    ${text}`) : [];
  return `${[event, ...stackLines].map(printable).join("\n")}\n`;
}

/** Escapes control characters, so that outside text can neither forge a line nor drive the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) => `\\x${character.charCodeAt(0).toString(16).padStart(2, "0")}`);
}
