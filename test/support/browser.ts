import { type Browser, chromium, firefox } from "playwright-core";
import { findProgram } from "./programs.js";

/** Chromium would otherwise call its maker's hosts at every start. */
const QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"];

/** The headless `chromium` on PATH, with a new profile. Guard the test with `lacks("chromium")`, and close it after. */
export function launchBrowser(): Promise<Browser> {
  return chromium.launch({ executablePath: findProgram("chromium"), args: [...QUIET, "--disable-gpu"] });
}

/** Firefox's own reports, updates and checks of the network. */
const FIREFOX_OFF = [
  "app.normandy.enabled",
  "app.update.auto",
  "browser.region.update.enabled",
  "datareporting.healthreport.uploadEnabled",
  "datareporting.policy.dataSubmissionEnabled",
  "datareporting.usage.uploadEnabled",
  "extensions.update.enabled",
  "media.gmp-manager.updateEnabled",
  "network.captive-portal-service.enabled",
  "network.connectivity-service.enabled",
  "toolkit.telemetry.unified",
];

/**
 * The same for `firefox-esr`. A stock Firefox is driven over WebDriver BiDi, which the channel chooses. Playwright is
 * held at 1.64, since later ones send `emulation.setMediaFeaturesOverride`, which Firefox 157 does not have yet.
 */
export function launchFirefox(): Promise<Browser> {
  return firefox.launch({
    channel: "moz-firefox",
    executablePath: findProgram("firefox-esr"),
    firefoxUserPrefs: Object.fromEntries(FIREFOX_OFF.map((name) => [name, false])),
  });
}
