import { type Browser, chromium } from "playwright-core";
import { findProgram } from "./programs.js";

/** Chromium would otherwise call its maker's hosts at every start. */
const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];

/** The headless `chromium` on PATH, with a new profile. Guard the test with `lacks("chromium")`, and close it after. */
export function launchBrowser(): Promise<Browser> {
  return chromium.launch({ executablePath: findProgram("chromium"), args: [...QUIET, "--disable-gpu"] });
}
