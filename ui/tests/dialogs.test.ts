// Tests the override dialog on a slow link and on a small screen, and the notices that follow it.

import type { Locator, Page } from "playwright-core";
import { beforeAll, expect, test } from "vitest";
import { browse, button, confirm, notices, panel, shows } from "./support/browser";
import { oneOffHeartbeat, Weir } from "./support/stack";

const LAPTOP = { viewport: { width: 1180, height: 720 } };
const QUEUE = "payments-settlement-confirmation-requests";
const LINK = `https://tickets.example/browse/OPS-4711?focusedComment=${"0123456789".repeat(6)}`;
const CONFIG = `
[fleet]
apply_within = "2s"

[[rule]]
name = "db-down"
service = "ruled"
when = 'dependencies["db"].status == "down"'
action = "pause"
`;

const weir = new Weir();
const open = browse(weir);

beforeAll(async () => {
  await weir.start(CONFIG);
  const queues = [QUEUE, "b", "c", "d"].map((name) => ({ name, consumers: 12, backlog: 1e9 }));
  // Each test has its own service. Its one queue is "main", unless `queues` is given.
  await weir.introduce(
    ...["slow", "twice", "back"].map((name) => oneOffHeartbeat(name)),
    oneOffHeartbeat("ruled", { dependencies: { db: "down" } }),
    oneOffHeartbeat("wide", { queues }),
    oneOffHeartbeat("many", {
      queues: Array.from("abcdefghijkl", (name) => ({ name, consumers: 1 })),
    }),
  );
});

const activeOverrideCount = async (service: string): Promise<number> =>
  (await weir.get(`overrides?service=${service}`)).total;

async function beginPause(page: Page): Promise<Locator> {
  await button(panel(page, "Queues"), "Pause").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Reason").fill("a test");
  return dialog;
}

/** Returns the buttons in the page's tables that are off the screen or covered by something. */
const hiddenButtons = (page: Page): Promise<(string | null)[]> =>
  page.locator("main td button").evaluateAll((all) => {
    const isHidden = (one: Element) => {
      const { left, right, top, bottom } = one.getBoundingClientRect();
      // A button that is scrolled under the header or below the screen is checked only sideways.
      if (top < 60 || bottom > innerHeight) return right > innerWidth;
      const isOnTop = (x: number) => one.contains(document.elementFromPoint(x, (top + bottom) / 2));
      return !isOnTop(left + 2) || !isOnTop(right - 2);
    };
    return all.filter(isHidden).map((one) => one.textContent);
  });

test("Cancel on a slow link warns, and offers to undo an override that did arrive", async () => {
  // With `hasFailures`, the errors that Chromium logs for failed requests do not fail the test.
  const page = await open("#/services/slow", { hasFailures: true });
  // The first request never reaches Weir. The second does, but its response never returns.
  let posts = 0;
  await page.route("**/api/v1/overrides", async (route) => {
    posts += 1;
    if (posts === 2) await route.fetch();
    if (posts > 2) await route.continue();
  });
  for (const [count, notice] of [
    [1, /May have been sent: Pause slow.*may still arrive/s],
    [2, "Cancelled too late: Pause slow"],
  ] as const) {
    const dialog = await beginPause(page);
    await button(dialog, "Pause").click();
    await expect.poll(() => posts).toBe(count);
    await button(dialog, "Cancel").click();
    await shows(notices(page), notice);
    await expect.poll(() => activeOverrideCount("slow")).toBe(count - 1);
  }
  await button(notices(page), "Resume").click();
  await confirm(page, "Resume");
  await expect.poll(() => activeOverrideCount("slow")).toBe(0);
});

test("a double click sends one override", async () => {
  const page = await open("#/services/twice");
  const posts: string[] = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(request.url()));
  const dialog = await beginPause(page);
  await button(dialog, "Pause").evaluate((submit: HTMLElement) => {
    submit.click();
    submit.click();
  });
  await shows(panel(page, "Overrides"), "twice / main is paused");
  expect(posts).toHaveLength(1);
});

test("Back closes a dialog and the search, and Forward opens neither", async () => {
  const page = await open("#/");
  await page.getByRole("link", { name: "back", exact: true }).click();
  const dialog = await beginPause(page);
  await page.goBack();
  await expect.poll(() => dialog.count()).toBe(0);
  await page.goForward();
  await shows(panel(page, "Queues"), "main");
  expect(await dialog.count()).toBe(0);

  await button(page, "Search").click();
  await dialog.waitFor();
  await page.goBack();
  await expect.poll(() => dialog.count()).toBe(0);
  expect(await activeOverrideCount("back")).toBe(0);
});

test("a queue that a rule or an operator has paused can be paused again", async () => {
  const page = await open("#/services/ruled");
  const queues = panel(page, "Queues");
  for (const [count, other] of [
    [1, "Force resume"],
    [2, "Resume"],
  ] as const) {
    await button(queues, other).waitFor();
    await expect.poll(() => button(queues, "Pause").count()).toBe(1);
    await shows(await beginPause(page), "It is paused already");
    await confirm(page, "Pause");
    await expect.poll(() => activeOverrideCount("ruled")).toBe(count);
  }
});

test("a queue's buttons are in reach at 1,180 px, with a long name and a URL as the reason", async () => {
  const override = { service: "wide", queue: QUEUE, reason: LINK, ttl: "1h" };
  await weir.post("overrides", { command: "pause", ...override });
  const page = await open("#/services/wide", LAPTOP);
  await shows(panel(page, "Queues"), LINK);
  await panel(page, "Queues").scrollIntoViewIfNeeded();
  await expect.poll(() => hiddenButtons(page)).toEqual([]);
});

test("notices cover no row, and leave by themselves", async () => {
  const page = await open("#/rules", LAPTOP);
  await page.clock.install();
  await page.goto(`${weir.url}/?#/services/many`);
  await button(panel(page, "Queues"), "Pause").first().click();
  await confirm(page, "Pause");
  await button(page, "Freeze").click();
  await confirm(page, "Freeze");
  await shows(notices(page), "Done: Freeze many");
  expect(await hiddenButtons(page)).toEqual([]);

  await page.mouse.move(600, 10);
  const afterAMinute = async () => {
    await page.clock.fastForward(61_000);
    return notices(page).innerText();
  };
  await expect.poll(afterAMinute, { interval: 1_000 }).toBe("");
});
