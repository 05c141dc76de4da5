// Headless Chromium. Every test fails on an error in the console, and on a request to elsewhere.

import { execFileSync } from "node:child_process";
import {
  type Browser,
  type BrowserContextOptions,
  chromium,
  type Locator,
  type Page,
} from "playwright-core";
import { afterAll, beforeAll, expect, onTestFailed, onTestFinished } from "vitest";
import type { Weir } from "./stack";

export const PHONE = { viewport: { width: 360, height: 740 }, isMobile: true, hasTouch: true };

interface Options extends BrowserContextOptions {
  /** The test makes requests fail, and Chromium logs those as errors. */
  hasFailures?: boolean;
}

export function launch(): Promise<Browser> {
  const name = process.env.WEIR_CHROMIUM || "chromium";
  const path = execFileSync("sh", ["-c", 'command -v "$0"', name], { encoding: "utf8" });
  const args = ["--disable-gpu", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];
  return chromium.launch({ executablePath: path.trim(), args });
}

/** Starts a browser for the file's tests, and gives the function that opens a page in it. */
export function browse(weir: Weir): (hash: string, options?: Options) => Promise<Page> {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launch();
  });
  afterAll(async () => {
    weir.stop();
    await browser?.close();
  });

  return async (hash, { hasFailures, ...options } = {}) => {
    const page = await browser.newPage({ viewport: { width: 1400, height: 900 }, ...options });
    const faults: string[] = [];
    page.setDefaultTimeout(60_000);
    page.on("pageerror", (error) => faults.push(String(error)));
    page.on("dialog", (dialog) => faults.push(`a script opened "${dialog.message()}"`));
    page.on("console", (message) => {
      const isExpected = hasFailures && message.text().startsWith("Failed to load resource");
      if (message.type() === "error" && !isExpected) faults.push(message.text());
    });
    page.on("request", (request) => {
      if (new URL(request.url()).origin !== weir.url) faults.push(`it asked ${request.url()}`);
    });
    let lastSeen = "";
    onTestFailed(() => console.error(`${weir.logs()}\nThe page said:\n${lastSeen}`));
    onTestFinished(async () => {
      lastSeen = await page.locator("body").innerText();
      await page.close();
      expect(faults).toEqual([]);
    });
    await page.goto(`${weir.url}/${hash}`);
    return page;
  };
}

/** Waits until the text is there. */
export async function shows(place: Locator, text: string | RegExp): Promise<void> {
  await expect.poll(async () => (await place.allInnerTexts()).join("\n")).toMatch(text);
}

export const panel = (page: Page, name: string): Locator =>
  page.getByRole("region", { name, exact: true });
export const button = (place: Page | Locator, name: string): Locator =>
  place.getByRole("button", { name, exact: true });
export const orders = (page: Page): Locator => page.getByLabel("Your orders");

/** Gives the reason in the open dialog, and sends the order with that button. */
export async function confirm(page: Page, name: string, reason = "a test"): Promise<void> {
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Reason").fill(reason);
  await button(dialog, name).click();
  await dialog.waitFor({ state: "detached" });
}

/** Waits for that news of an order, and dismisses it. */
export async function followed(page: Page, text: string | RegExp): Promise<void> {
  await shows(orders(page), text);
  await button(orders(page), "Dismiss").click();
}
