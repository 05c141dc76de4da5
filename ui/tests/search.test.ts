// Tests searching for alarms, metrics, instances and topics, and paging through the results.
// `hasFailures` lets a page make requests that fail, which would otherwise fail the test.

import { once } from "node:events";
import { createServer, type ServerResponse } from "node:http";
import type { AddressInfo } from "node:net";
import type { Page } from "playwright-core";
import { afterAll, beforeAll, expect, test } from "vitest";
import { browse, button, panel, shows } from "./support/browser";
import { oneOffHeartbeat, produce, until, Weir } from "./support/stack";

const weir = new Weir();
const open = browse(weir);
let topic: string;

/** The receiver `desk` answers at once. The responses of the others wait here for a test. */
const held: ServerResponse[] = [];
const receivers = createServer((request, response) => {
  if (request.url === "/desk") response.end();
  else held.push(response);
});
afterAll(() => receivers.close().closeAllConnections());

beforeAll(async () => {
  await once(receivers.listen(0, "127.0.0.1"), "listening");
  const url = `http://127.0.0.1:${(receivers.address() as AddressInfo).port}`;
  const receiver = (name: string) => `{ name = "${name}", url = "${url}/${name}", timeout = "2m" }`;
  // This starts the service `orders`, whose queue `work` reads the topic.
  ({ topic } = weir.consumer("orders"));
  await weir.start(`
[metrics]
window = "1s"
grace = "200ms"
keep = "50m"
max_open_windows = 40
by_owner_type = ["Order.*"]

[alarms]
escalate_to = ["desk"]
receiver = [${["north", "south", "desk"].map(receiver)}]
group = [{ name = "fire", receivers = ["north", "south"] }, { name = "drill", receivers = ["desk"] }]
route = [{ signal_code = ["TEST"], group = "drill", ttl = "10m" }, { group = "fire", ttl = "5s" }]
`);
  // A Weir may be slow to read its first alarm, and the deadline of `fire` leaves no time for that.
  await weir.post("alarms", { messageId: "drill", signalCode: "TEST", senderId: "panel-1" });
  const drill = async () => (await weir.get("alarms?messageId=drill")).alarms?.[0]?.state;
  await until("an alarm is delivered", async () => (await drill()) === "dispatched");
  await until("orders is up", async () => (await weir.get("services/orders")).status === "up");
});

test("an escalated alarm is found after its delivery, says why, and shows a late result", async () => {
  await weir.post("alarms", { messageId: "late", signalCode: "FA", senderId: "panel-7" });
  const page = await open("#/alarms");
  const list = panel(page, "Alarms, undelivered first");
  // `north` hangs, so after 5 s the alarm escalates to `desk`, which takes it: it is `dispatched`.
  await shows(list, /late\s+dispatched/);
  const filtered = page.waitForResponse(/api\/v1\/alarms\?.*escalated/);
  await page.getByRole("combobox", { name: "State" }).selectOption("escalated");
  expect((await (await filtered).json()).alarms).toHaveLength(1);
  await list.getByRole("link", { name: "late" }).click();
  await shows(panel(page, "Steps"), "It was not dispatched within 5s");
  await shows(panel(page, "Skipped receivers"), /south\s+The deadline passed before its turn/);
  await shows(panel(page, "Receivers"), /north\s+pending/);

  held.shift()?.writeHead(503).end();
  await shows(panel(page, "Receivers"), /north\s+failed\s+HTTP 503/);
});

/** Counts the separate runs of pixel columns that have any colour in a chart. */
const colouredRuns = (page: Page, title: string): Promise<number> =>
  page
    .getByRole("img", { name: title })
    .locator("canvas")
    .evaluate((canvas: HTMLCanvasElement) => {
      const { width, height } = canvas;
      const data = canvas.getContext("2d")?.getImageData(0, 0, width, height).data ?? [];
      const columns = Array<string>(width).fill(" ");
      for (let at = 0; at < data.length; at += 4) {
        const channels = [data[at], data[at + 1], data[at + 2]];
        const isColoured = Math.max(...channels) - Math.min(...channels) > 60;
        if (isColoured && data[at + 3] > 128) columns[(at / 4) % width] = "#";
      }
      return columns.join("").match(/#+/g)?.length ?? 0;
    });

test("an event type with one event every 2 minutes has a point for each", async () => {
  const events = Array.from({ length: 24 }, (_, index) => ({
    eventType: "Rare",
    duration: 100 + index,
    timestamp: Date.now() - 30_000 - index * 120_000,
  }));
  await weir.post("metrics", events);
  const count = async () => (await weir.get("metrics/Rare?since=1h")).metrics?.[0]?.count;
  await expect.poll(count).toBe(24);
  const page = await open("#/metrics/Rare?since=1h");
  await expect.poll(() => colouredRuns(page, "Duration")).toBe(24);
});

test("the row with no owner type opens its own figures, with the slowest step first", async () => {
  const event = { eventType: "Order.Ackn", duration: 900, metrics: { usual: 800 } };
  await weir.post("metrics", [
    ...Array(9).fill(event),
    { ...event, duration: 3_000, metrics: { rare: 2_500 } },
    ...Array(5).fill({ ...event, ownerType: "shop" }),
  ]);
  const count = async () => (await weir.get("metrics/Order.Ackn")).metrics?.[0]?.count;
  await expect.poll(count).toBe(15);
  const page = await open("#/metrics");
  const rows = page.getByRole("row").filter({ hasText: "Order.Ackn", hasNotText: "shop" });
  await rows.getByRole("link").click();
  await shows(page.locator(".stats"), /^Events\s+10\s/);
  await shows(page.getByRole("heading", { level: 1 }), "Order.Ackn (no owner type)");
  // The step `rare` has one event, so its mean, three percentiles and maximum are all 2.5 s.
  await shows(panel(page, "Steps, longest first"), /max.*rare\s+1(\s+2\.5 s){5}.*usual/s);
});

test("a range that reaches past what is kept has a note", async () => {
  await weir.post("metrics", { eventType: "Old", timestamp: Date.now() - 7_200_000 });
  const page = await open("#/services/orders?since=8d", { hasFailures: true });
  await shows(panel(page, "Queue work over time"), "Weir keeps up to seven days of history");
  await page.goto(`${weir.url}/#/metrics?since=24h`);
  await shows(page.locator("main"), "The start of this range is no longer kept");
});

test("a timeline has a deploy, and another range does not", async () => {
  await weir.post("registrations", { service: "shipped", instance: "a", version: "7.1" });
  const page = await open("#/services/shipped", { hasFailures: true });
  await page.getByRole("link", { name: "Timeline" }).click();
  await shows(panel(page, "Oldest first"), /deploy.*version 7\.1/s);
  await page.getByLabel("Around this time").fill("2020-01-01T03:00");
  await shows(page.locator("main"), /are kept only from.*Nothing is recorded/s);
});

test("the search finds an instance and a topic", async () => {
  const beats = ["pod-7f9c", "pod-other"].map((instance) =>
    oneOffHeartbeat("billing", { instance }),
  );
  await weir.introduce(...beats);
  const page = await open("#/rules", { hasFailures: true });
  const choose = async (text: string, name: string) => {
    await button(page, "Search").click();
    await page.getByRole("dialog").getByLabel("Search").fill(text);
    await page.getByRole("button", { name }).click();
  };
  await choose("7F9", "pod-7f9c Instance of billing");
  await shows(panel(page, "Instances").locator("tbody"), /^pod-7f9c(?!.*pod-other)/s);
  await choose(topic.slice(2), `${topic} Topic read by orders / work`);
  await shows(page.getByRole("heading", { level: 1 }), "orders");
});

test("a part of a name filters by service, and a service's own link is exact", async () => {
  const names = ["stock", "stock-eu", "other"];
  await weir.introduce(...names.map((name) => oneOffHeartbeat(name)));
  await weir.post(
    "overrides",
    names.map((service) => ({ command: "freeze", service })),
  );
  const page = await open("#/overrides", { hasFailures: true });
  const listed = async () => (await page.locator("main .name a").allInnerTexts()).sort();
  for (const path of ["overrides", "decisions"]) {
    await page.goto(`${weir.url}/#/${path}`);
    await expect.poll(listed).toContain("other");
    await page.getByLabel("Service").fill("TOC");
    await expect.poll(listed).toEqual(["stock", "stock-eu"]);
  }
  await page.getByRole("link", { name: "stock", exact: true }).click();
  await panel(page, "Latest decisions").getByRole("link", { name: "All" }).click();
  await shows(page.getByRole("heading", { level: 1 }), "Decisions");
  await expect.poll(listed).toEqual(["stock"]);
});

test("a page starts at its first row, and Previous leads back", async () => {
  const bad = Array.from({ length: 160 }, (_, index) => `bad ${index}`);
  // Weir combines the rejections of one partition past 100, so the records go to two topics.
  produce(`${weir.prefix}.overrides`, ...bad.slice(0, 80));
  produce(`${weir.prefix}.results`, ...bad.slice(80));
  const rejected = async () => (await weir.get("rejected?q=bad&limit=200")).rejected?.length;
  await expect.poll(rejected).toBe(160);
  const page = await open("#/rejected?q=bad");
  const first = page.locator("tbody tr").first();
  // A row has no box for a moment when a live update replaces it.
  const top = async () => (await first.boundingBox())?.y;
  const goTo = async (name: string, from: string) => {
    await page.getByRole("link", { name, exact: true }).click();
    await expect.poll(() => first.innerText()).not.toBe(from);
    // The first row must lie below the header, which is 48 px high.
    await expect.poll(top).toBeGreaterThan(48);
    return first.innerText();
  };
  const one = await first.innerText();
  const two = await goTo("Next", one);
  const three = await goTo("Next", two);
  await page.reload();
  expect(await goTo("Previous", three)).toBe(two);
  expect(await goTo("Previous", two)).toBe(one);

  await weir.post(
    "heartbeats",
    bad.map((name) => oneOffHeartbeat(name)),
  );
  await page.goto(`${weir.url}/#/?q=bad`);
  await shows(page.locator("main"), "1–50 of 160");
  await button(page, "Next").click();
  await shows(page.locator("main"), "51–100 of 160");
  await expect.poll(top).toBeGreaterThan(48);
});

test("a truncated value ends in an ellipsis", async () => {
  produce(`${weir.prefix}.heartbeats`, "long".repeat(2_000));
  const page = await open("#/rejected?q=longlong");
  await shows(page.locator("pre"), /^(long)+\w*…$/);
});

test("an event type whose windows were published early is shown as incomplete", async () => {
  // These open 50 windows in the future, and `max_open_windows` is 40.
  const events = Array.from({ length: 50 }, (_, second) => ({
    eventType: "Early",
    timestamp: Date.now() + (second + 1) * 1_000,
  }));
  await weir.post("metrics", events);
  await until("it has a window", async () => (await weir.get("metrics/Early")).metrics?.length);
  const page = await open("#/metrics");
  const row = page.getByRole("row").filter({ hasText: "Early" });
  await shows(row, "(incomplete)");
  await row.getByRole("link").click();
  await shows(page.locator("main"), /Some windows are incomplete.*Slowest events/s);
});
