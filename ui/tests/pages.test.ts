// Tests every page when it is empty, and with names that are long, hold markup and need escaping.

import { execSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import type { Page } from "playwright-core";
import { beforeAll, describe, expect, test } from "vitest";
import { href, parse } from "../src/route";
import { browse, button, confirm, PHONE, panel, shows } from "./support/browser";
import { produce, until, Weir } from "./support/stack";

const MARKUP = `<img src=x onerror=alert(1)><b>a/b?c#d%20&e+f"'${"w".repeat(80)}`;
const CONFIG = `
[metrics]
window = "1s"
grace = "200ms"

[dead_letters.policy.default]
verdict = "park"
`;
const RULE = `
[[rule]]
name = ${JSON.stringify(MARKUP)}
service = ${JSON.stringify(MARKUP)}
when = "lag != 12345"
action = "alert"
`;

const weir = new Weir();
const open = browse(weir);
beforeAll(() => weir.start(CONFIG));

test("the binary serves each built file, under a strict policy and with an ETag", async () => {
  const paths = ["", ...readdirSync("dist/assets").map((name) => `assets/${name}`)];
  for (const path of paths) {
    const response = await fetch(`${weir.url}/${path}`);
    const isCurrent =
      (await response.text()) === readFileSync(`dist/${path || "index.html"}`, "utf8");
    expect(isCurrent, `the binary has the /${path} of ui/dist`).toBe(true);
    const policy = response.headers.get("content-security-policy");
    expect(policy).toMatch(/^default-src 'none'/);
    expect(policy).not.toMatch(/unsafe|\*|data:/);
    expect(response.headers.get("cache-control")).toBe("no-cache");
    const again = (tag: string) => fetch(response.url, { headers: { "If-None-Match": tag } });
    expect((await again(`W/${response.headers.get("etag")}`)).status).toBe(304);
    expect((await again('"another"')).status).toBe(200);
  }
  expect((await fetch(`${weir.url}/assets/none.js`)).status).toBe(404);
});

test("empty pages say how to begin, and their commands work", async () => {
  const page = await open("#/");
  for (const [path, words] of Object.entries({
    groups: "No group is watched",
    rules: "There are no rules",
    decisions: /Newest first/,
    rejected: "Nothing was rejected",
    nowhere: "No such page",
  })) {
    await page.goto(`${weir.url}/#/${path}`);
    await shows(page.locator("main"), words);
  }
  for (const [path, result] of Object.entries({
    services: /orders\s+up/,
    metrics: /Order\.Ackn\s+1\s+250 ms/,
    letters: /pay-17\s+parked/,
    alarms: /1041\s+\w+\s+TEST\s+panel-7/,
    overrides: "orders is paused",
  })) {
    await page.goto(`${weir.url}/#/${path}`);
    // Each empty page shows a command that posts an example event. `result` is that example.
    const route = path === "services" ? "heartbeats" : path;
    const command = await page.locator("pre", { hasText: `${route}'` }).innerText();
    execSync(command, { stdio: "pipe", env: { ...process.env, no_proxy: "*" } });
    await shows(page.locator("main"), result);
  }
});

describe("with markup for a name", () => {
  /** The pages to visit, each with the panel in which the name must appear. */
  const pages: [hash: string, panel: string, text?: string][] = [];

  beforeAll(async () => {
    weir.reload(CONFIG + RULE);
    // This starts a service whose queue, `work`, reads `topic` in the group `TOPIC.group`.
    const { topic } = weir.consumer(MARKUP);
    const [name, id, service, reason, error] = Array(5).fill(MARKUP);
    const dependencies = { [name]: "down" };
    const heartbeatIntervalMs = 600_000;
    await weir.post("heartbeats", {
      service: "other",
      instance: id,
      dependencies,
      heartbeatIntervalMs,
    });
    await weir.post("metrics", { eventType: name, id, duration: 9, metrics: { [name]: 4 } });
    await weir.post("dead-letters", { id, service, error, target: name, payload: { [name]: 1 } });
    await weir.post("alarms", { messageId: id, senderId: name, signalCode: name, text: name });
    // An override for a name with a `?` is taken for a pattern until a service has that name.
    const view = `services/${encodeURIComponent(service)}`;
    await until("the service is known", async () => (await weir.get(view)).instances?.length);
    await weir.post("overrides", { command: "pause", service, reason, by: name });
    produce(`${weir.prefix}.heartbeats`, MARKUP);
    let alarmId: string | undefined;
    await until("all of it is known", async () => {
      alarmId = (await weir.get(`alarms?messageId=${encodeURIComponent(id)}`)).alarms?.[0]?.alarmId;
      const paths = [`groups/${topic}.group`, `metrics/${encodeURIComponent(name)}`];
      const [group, metric] = await Promise.all(paths.map((path) => weir.get(path)));
      return alarmId && group.partitions?.length && metric.windows?.length;
    });
    pages.push(
      ["#/", "Services, worst first"],
      [href("services", service), "Overrides"],
      [href("services", "other"), "Instances"],
      ["#/groups", "Groups, worst first", topic],
      [href("groups", `${topic}.group`), "Partitions", `${topic} / 1`],
      ["#/metrics", "Event types"],
      [href("metrics", name), "Steps, longest first"],
      ["#/letters", "Letters"],
      [href("letters", id, { service }), "Payload"],
      ["#/alarms", "Alarms, undelivered first"],
      [href("alarms", alarmId), "Alarm"],
      ["#/rules", "Rules, firing first"],
      ["#/overrides", "Active, newest first"],
      ["#/decisions", "Newest first"],
      ["#/rejected", "Newest first"],
    );
  });

  /** Returns the elements that are wider than their container, and so would scroll sideways. */
  const overflowing = (page: Page, width: number) =>
    page.evaluate((width) => {
      const places = [...document.querySelectorAll("html, .data-table, pre, [role=dialog]")];
      const wide = places.filter((one) => one.scrollWidth > Math.min(one.clientWidth, width) + 1);
      return wide.map((one) => `${one.tagName} ${one.className}`);
    }, width);

  test.for([
    ["a desktop", { viewport: { width: 1400, height: 900 } }],
    ["a phone, in the dark", { ...PHONE, colorScheme: "dark" }],
  ] as const)("every page shows it as text, and fits %s", async ([, device]) => {
    const page = await open("#/", device);
    for (const [hash, title, text = MARKUP] of pages) {
      await page.goto(`${weir.url}/${hash}`);
      await shows(panel(page, title), text);
      await expect.poll(() => page.getByLabel("Loading").count()).toBe(0);
      expect(await page.locator("main img, main .error").count(), hash).toBe(0);
      expect(await overflowing(page, device.viewport.width), hash).toEqual([]);
    }
  });

  test("on a phone, the menu leads to it and an override reaches it", async () => {
    const page = await open("#/alarms", PHONE);
    await button(page, "Menu").click();
    await page.getByRole("link", { name: "Overview" }).click();
    await panel(page, "Services, worst first").getByRole("link", { name: MARKUP }).click();
    await button(panel(page, "Queues"), "Scale").click();
    await page.getByLabel("Consumers", { exact: true }).fill("2");
    expect(await overflowing(page, PHONE.viewport.width)).toEqual([]);
    await confirm(page, "Scale");
    await shows(page.getByLabel("Your overrides"), `Confirmed: Scale ${MARKUP} / work`);
    expect(await page.title()).toBe(`${MARKUP} · Weir`);
  });

  test("the keyboard finds a service and changes pages, and a URL brings its filters", async () => {
    const page = await open("#/");
    await shows(page.locator("main"), "other");
    await page.keyboard.press("/");
    await page.getByRole("dialog").getByLabel("Search").pressSequentially("OTHER");
    await shows(page.getByRole("dialog"), /^other\s+Service/);
    await page.keyboard.press("Enter");
    await shows(page.getByRole("heading", { level: 1 }), "other");

    // A digit opens that page of the menu, and the eighth is the decisions.
    await page.keyboard.press("8");
    await page.getByLabel("Words").pressSequentially("onerror 1");
    await page.getByLabel("Source").selectOption("override");
    await expect
      .poll(() => parse(new URL(page.url()).hash).params)
      .toEqual({ q: "onerror 1", source: "override" });
    await page.reload();
    await shows(page.getByRole("table"), MARKUP);
    expect(await page.getByLabel("Words").inputValue()).toBe("onerror 1");
    expect(await page.getByRole("link", { name: "orders", exact: true }).count()).toBe(0);
  });
});

test("the colours follow the system until the other scheme is chosen", async () => {
  const page = await open("#/", { colorScheme: "dark" });
  // The red channel of the background tells dark from light.
  const red = async () => {
    const color = await page.evaluate(() => getComputedStyle(document.body).backgroundColor);
    return Number(color.match(/\d+/)?.[0]);
  };
  await expect.poll(red).toBeLessThan(60);
  await button(page, "Light").click();
  await page.reload();
  await expect.poll(red).toBeGreaterThan(200);
});
