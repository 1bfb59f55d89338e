import { readFileSync } from "node:fs";
import { constants } from "node:os";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** npm passes on a Ctrl-C that the terminal has already sent to every process in the group. */
const ECHO_WINDOW_MS = 100;
const LAUNCHER_POLL_MS = 500;

/** Calls `drain` on the first SIGTERM or SIGINT, and ends the process on the second. */
export function onStopSignal(drain: () => void): void {
  let firstAt: number | undefined;
  const handle = (signal: (typeof SIGNALS)[number]): void => {
    if (firstAt === undefined) {
      firstAt = performance.now();
      drain();
    } else if (!startedByNpm() || performance.now() - firstAt > ECHO_WINDOW_MS) {
      exitNow(signal);
    }
  };
  for (const signal of SIGNALS) process.on(signal, handle);
  if (startedByNpm() && !process.send) onLauncherGone(() => firstAt === undefined && handle("SIGTERM"));
}

/** Ends the process by a signal's default action, since `process.exit` during a model's run aborts with a core dump. */
export function exitNow(signal: (typeof SIGNALS)[number] = "SIGTERM"): void {
  process.removeAllListeners(signal);
  process.kill(process.pid, signal);
  // A container's first process has no default actions.
  setTimeout(() => process.exit(128 + constants.signals[signal]), ECHO_WINDOW_MS);
}

function startedByNpm(): boolean {
  return ["start", "npx"].includes(process.env.npm_lifecycle_event ?? "");
}

/** Killing npm leaves its script running, behind a shell that passes no signal on. */
function onLauncherGone(listener: () => void): void {
  const launcher = launcherPid();
  setInterval(() => launcherPid() !== launcher && listener(), LAUNCHER_POLL_MS).unref();
}

function launcherPid(): number {
  try {
    const [, name, parent] = /\((.*)\) \S+ (\d+)/s.exec(readFileSync(`/proc/${process.ppid}/stat`, "utf8"))!;
    return name!.endsWith("sh") ? Number(parent) : process.ppid;
  } catch {
    // There is no /proc, and on such systems the shell replaces itself with the script.
    return process.ppid;
  }
}
