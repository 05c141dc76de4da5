// Tests the console while Weir or Redis is unavailable, and with 1,000 services. A page that is
// opened with `hasFailures` may have failed requests, which would otherwise fail the test.

import { beforeAll, expect, onTestFinished, test } from "vitest";
import { browse, button, confirm, notices, panel, shows } from "./support/browser";
import { RedisProxy, until, Weir } from "./support/stack";

const weir = new Weir();
const redis = new RedisProxy();
const open = browse(weir);

const heartbeat = (service: string, status = "up") => ({
  service,
  instance: "1",
  status,
  heartbeatIntervalMs: 600_000,
});

beforeAll(async () => {
  await weir.start("", { WEIR_REDIS_URL: `redis://127.0.0.1:${await redis.listen()}` });
  await weir.introduce(heartbeat("orders"));
});

// This runs before Weir is suspended, which may make it reload its state and lose last-seen times.
test("a browser whose clock is wrong neither takes live data for stale nor misdates it", async () => {
  const page = await open("#/rules");
  await page.clock.install({ time: Date.now() + 7_200_000 });
  await page.goto(`${weir.url}/?#/services/orders`);
  await shows(panel(page, "Instances"), /\d+ s ago|\d min.* ago/);
  await shows(page.locator("header"), "live");
  expect(await panel(page, "Instances").innerText()).not.toMatch(/\d h/);
});

test("when Weir falls silent the console says so, and recovers by itself", async () => {
  const page = await open("#/", { hasFailures: true });
  const header = page.locator("header");
  await shows(page.locator("main"), "Nothing needs attention");

  weir.program.signal("SIGSTOP");
  onTestFinished(() => weir.program.signal("SIGCONT"));
  await shows(header, /This data is stale\. Weir does not answer\. What you see is \d+ s old/);
  const main = await page.locator("main").innerText();
  expect(main).toContain("orders");
  expect(main).not.toContain("Nothing needs attention");

  weir.program.signal("SIGCONT");
  await shows(header, /^(?!.*stale).*live/s);
  // Weir refuses the next tests' input until it has heard from Kafka again.
  await until("Weir is ready", async () => (await fetch(`${weir.url}/readyz`)).ok);
});

test("without Redis the console gives the cause, and a service can still be paused", async () => {
  redis.cut(true);
  onTestFinished(() => redis.cut(false));
  const page = await open("#/", { hasFailures: true });
  await shows(page.locator("header"), /This data is stale.*Redis/);

  await button(page, "Search").click();
  await page.getByRole("dialog").getByLabel("Search").fill("orders");
  // The search cannot list services now, so it offers a link to the name that was typed.
  await page.getByRole("button", { name: "Service of this name" }).click();
  await button(page, "Pause").click();
  // "blind" is the reason that the operator gives for the pause.
  await confirm(page, "Pause", "blind");
  await shows(notices(page), "Under way: Pause orders");

  redis.cut(false);
  await shows(panel(page, "Overrides"), /orders is paused by console\s+blind/);
});

test("of 1,000 services the worst is first, a page is drawn, and any is found", async () => {
  const names = Array.from({ length: 999 }, (_, index) => `svc-${String(index).padStart(3, "0")}`);
  await weir.post(
    "heartbeats",
    names.map((name) => heartbeat(name)),
  );
  const page = await open("#/");
  const services = panel(page, "Services, worst first");
  const rows = services.locator("tbody tr");
  await shows(services, "1–50 of 1,000");
  expect(await rows.count()).toBe(50);

  await weir.post("heartbeats", heartbeat("svc-777", "down"));
  await shows(rows.first(), /svc-777\s+critical\s+no instance is live/);
  await shows(panel(page, "What needs attention"), "1 service is critical: svc-777");

  await button(services, "Next").click();
  await shows(services, /svc-060.*51–100 of 1,000/s);
  await services.getByLabel("Filter services").fill("svc-998");
  await shows(rows, /^svc-998[^\n]*(\n(?!svc).*)*$/);
  expect(await rows.count()).toBe(1);
});
