import { closeSync, readFileSync } from "node:fs";
import { constants } from "node:os";
import { isatty } from "node:tty";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;
/** npm passes on a Ctrl-C that the terminal has already sent to every process in the group. */
const ECHO_WINDOW_MS = 100;
const LAUNCHER_POLL_MS = 500;
/** npm that ends this soon after a hang-up was ended by it, and not by someone who wants the server stopped. */
const HANG_UP_WINDOW_MS = 5000;

let hungUpAt = -Infinity;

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

/** Lets a server outlive SIGHUP, and the terminal whose closing sends it. */
export function surviveHangUp(): void {
  const terminals = [0, 1, 2].filter((descriptor) => isatty(descriptor));
  process.on("SIGHUP", () => {
    hungUpAt = performance.now();
  });
  // On exit Node restores its terminal's settings, and aborts if the terminal is gone.
  process.once("exit", () => {
    for (const descriptor of terminals) if (!isatty(descriptor)) closeSync(descriptor);
  });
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
  const poll = setInterval(() => {
    if (launcherPid() === launcher) return;
    clearInterval(poll);
    if (performance.now() - hungUpAt > HANG_UP_WINDOW_MS) listener();
  }, LAUNCHER_POLL_MS).unref();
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
