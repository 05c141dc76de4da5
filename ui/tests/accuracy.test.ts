// Tests that an override does what its dialog said, and that the console reports states accurately.

import { execFileSync, spawn } from "node:child_process";
import type { Page } from "playwright-core";
import { beforeAll, expect, onTestFinished, test } from "vitest";
import type { ActiveOverride } from "../src/api/types";
import { browse, button, confirm, dismissNotice, notices, panel, shows } from "./support/browser";
import { oneOffHeartbeat, produce, stackVariable, until, Weir } from "./support/stack";

// `oneOffHeartbeat` keeps an instance alive for a whole test, with one consumer in the queue
// `main`. `weir.consumer` starts a real service, whose queue is `work`. `hasFailures` lets requests
// of the page fail without failing the test.
const weir = new Weir();
const open = browse(weir);
const GROUP = `lone-${weir.prefix}`;
const CONFIG = `
[fleet]
apply_within = "2s"

[lag]
groups = ["${GROUP}"]
interval = "200ms"
window = "2s"

[[rule]]
name = "too-hot"
service = "boiler"
when = "gauges.heat.max > 90"
action = "alert"

[[rule]]
name = "too-wet"
service = "cellar-*"
when = "gauges.water.max > 1"
action = "alert"

[[rule]]
name = "mistyped"
service = "boiler"
when = 'dependencies["bd"].status == "down"'
action = "pause"
`;

let topic: string;
/** Reports the gauge that the rule `too-hot` reads. */
const heat = (heat: number) =>
  weir.post("heartbeats", oneOffHeartbeat("boiler", { gauges: { heat } }));

beforeAll(async () => {
  ({ topic } = weir.consumer("orders"));
  await weir.start(CONFIG);
  await heat(20);
  // A rule that selects no known service would be a concern.
  await weir.post("heartbeats", oneOffHeartbeat("cellar-1", { gauges: { water: 0 } }));
  await until("orders is up", async () => (await weir.get("services/orders")).status === "up");
});

/** Returns the reasons of a service's active overrides, sorted. */
const activeOverrides = async (service: string): Promise<string[]> => {
  const { overrides } = await weir.get(`overrides?service=${service}`);
  return overrides.map(({ override }: ActiveOverride) => override.reason).sort();
};

/** Returns the button that ends the active override with this reason. */
const undoButton = (page: Page, reason: string) =>
  panel(page, "Overrides").getByRole("listitem").filter({ hasText: reason }).getByRole("button");

async function submit(page: Page): Promise<void> {
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Reason").fill("a test");
  await dialog.locator("[type=submit]").click();
  await dialog.waitFor({ state: "detached" });
}

test("a watched group with no service that stalls is a concern that links to it", async () => {
  const page = await open("#/");
  const concerns = panel(page, "What needs attention");
  await shows(concerns, "Nothing needs attention");
  // One kcat commits an offset for the group. A second stays a member and never commits.
  produce(topic, "first");
  const member = ["-b", stackVariable("WEIR_BROKERS"), "-X", "auto.offset.reset=earliest"];
  execFileSync("kcat", [...member, "-c", "1", "-G", GROUP, topic], { stdio: "ignore" });
  const stuck = spawn("kcat", [
    ...member,
    "-X",
    "enable.auto.offset.store=false",
    "-G",
    GROUP,
    topic,
  ]);
  onTestFinished(() => void stuck.kill());
  produce(topic, "second", "third");

  await shows(panel(page, "Groups, worst first"), "stalled");
  await concerns.getByRole("link", { name: `Group ${GROUP} is stalled` }).click();
  await shows(page.getByRole("heading", { level: 1 }), GROUP);
});

// The end is the time at which the override expires.
test("a scale that only moves the end is confirmed with the new end", async () => {
  const page = await open("#/services/orders");
  for (const duration of ["5m", "4h"]) {
    await button(panel(page, "Queues"), "Scale").click();
    await page.getByLabel("Consumers", { exact: true }).fill("2");
    await page.getByLabel("Duration").selectOption(duration);
    await confirm(page, "Scale");
    await dismissNotice(
      page,
      duration === "5m" ? "Confirmed: Scale" : /Confirmed: Scale.*ends in 4h, instead of/s,
    );
  }
  await shows(panel(page, "Queues"), "ends in 3 h 59 min");
});

test("a queue at 0 gets the notice that a pause gets, and is listed under Paused", async () => {
  const override = { command: "scale", service: "orders", queue: "work", consumers: 0 };
  await weir.post("overrides", { ...override, reason: "stop it" });
  const page = await open("#/?show=paused");
  await shows(panel(page, "What needs attention"), "1 service is paused or scaled to 0");
  await shows(panel(page, "Services, worst first"), /orders.*scaled to 0 by an override: stop it/s);
});

test("undoing one override leaves the others, also where it has no id", async () => {
  const service = "shared";
  await weir.introduce(oneOffHeartbeat(service));
  await weir.post("overrides", [
    { command: "pause", service, queue: "main", reason: "queue pause", by: "ann" },
    { command: "scale", service, queue: "main", consumers: 3, reason: "the scale", by: "bob" },
    { command: "pause", service, reason: "service pause", by: "cid" },
  ]);
  const page = await open(`#/services/${service}`);
  await undoButton(page, "the scale").click();
  await shows(page.getByRole("dialog"), /This ends 1 override.*the scale/s);
  await submit(page);
  await expect.poll(() => activeOverrides(service)).toEqual(["queue pause", "service pause"]);

  await undoButton(page, "service pause").click();
  await submit(page);
  await expect.poll(() => activeOverrides(service)).toEqual(["queue pause"]);
});

test("resuming beside a service's pause with no id ends no queue's pause", async () => {
  const service = "nameless";
  await weir.introduce(oneOffHeartbeat(service));
  await weir.post("overrides", [
    { command: "pause", service, queue: "main", id: "theirs", reason: "queue pause" },
    { command: "pause", service, reason: "service pause" },
  ]);
  const page = await open(`#/services/${service}`);
  await undoButton(page, "service pause").click();
  await submit(page);
  await expect.poll(() => activeOverrides(service)).not.toContain("service pause");
  expect(await activeOverrides(service)).toEqual(["queue pause"]);
});

test("an instance with the new generation and too few consumers confirms nothing", async () => {
  await weir.introduce(oneOffHeartbeat("short"));
  const page = await open("#/services/short", { hasFailures: true });
  await button(panel(page, "Queues"), "Scale").click();
  await page.getByLabel("Consumers", { exact: true }).fill("4");
  await confirm(page, "Scale");
  await shows(panel(page, "Queues"), "4 consumers");
  const { generation } = await weir.get("services/short");
  await weir.post("heartbeats", oneOffHeartbeat("short", { generation }));
  await shows(notices(page), /Overdue: Scale short.*runs 1 consumer/s);
  await shows(panel(page, "Instances"), /Not applied: it runs 1 consumer.*should run 4/);
});

test("an instance shows its problem, what Weir cannot control, and why it is not probed", async () => {
  const healthUrl = `${weir.url}/healthz`;
  const page = await open("#/services/mixed", { hasFailures: true });
  // With no network allowed, Weir may not probe the health URL.
  weir.reload(`${CONFIG}\n[probes]\nallow = []`);
  onTestFinished(() => weir.reload(CONFIG));
  const uncontrolled = [{ name: "totals", kind: "kafka-streams" }];
  await weir.post(
    "heartbeats",
    oneOffHeartbeat("mixed", { problem: "no <b>access</b>", uncontrolled }),
  );
  const registration = { service: "mixed", instance: "mixed-1", heartbeatIntervalMs: 600_000 };
  await weir.post("registrations", { ...registration, healthUrl });
  const instances = panel(page, "Instances");
  await shows(instances, /no <b>access<\/b>/i);
  await shows(instances, "Weir cannot pause or scale totals (kafka-streams)");
  await shows(instances, "probes.allow");
});

test("the end of an operator's pause is attributed to Weir", async () => {
  await weir.introduce(oneOffHeartbeat("brief"));
  // A pause that Weir reads after its end never begins, so this one outlasts a slow read.
  await weir.post("overrides", { command: "pause", service: "brief", ttl: "6s", by: "ann" });
  const page = await open("#/decisions?service=brief&changed=true");
  const rows = page.locator("tbody tr");
  await shows(rows.filter({ hasText: "resume" }).locator("[data-title=By]"), /^Weir$/);
  await shows(rows.last().locator("[data-title=By]"), /^ann$/);
});

const rule = (page: Page, name: string) =>
  panel(page, "Rules").getByRole("row").filter({ hasText: name });

test("a rule that is frozen or has no data is not called quiet", async () => {
  await heat(20);
  const page = await open("#/services/boiler", { hasFailures: true });
  await shows(rule(page, "too-hot"), "quiet");
  await shows(rule(page, "mistyped").locator(".status"), "no data");
  await weir.post("overrides", { command: "freeze", by: "ann", reason: "audit" });
  onTestFinished(() => weir.post("overrides", { command: "unfreeze" }));
  await until("it is frozen", async () => (await weir.get("overview")).frozen);
  await heat(99);
  await shows(rule(page, "too-hot"), /frozen.*Frozen by ann: audit/s);
});

// The overview has only the last five decisions, so this test directly follows the alert's cause.
test("a firing alert is among the latest decisions", async () => {
  await heat(99);
  const page = await open("#/");
  await shows(panel(page, "Latest decisions"), /alert\s+boiler.*by rule too-hot/s);
});

test("a rule for many services has one row, and is switched off for one of them", async () => {
  for (const service of ["cellar-1", "cellar-2"]) {
    await weir.post("heartbeats", oneOffHeartbeat(service, { gauges: { water: 2 } }));
  }
  const page = await open("#/rules");
  const row = (text: string) => page.getByRole("row").filter({ hasText: text });
  await shows(row("too-wet"), "2 services: 2 firing (cellar-1, cellar-2)");
  await row("too-wet").getByRole("link", { name: "cellar-*" }).click();
  await shows(row("cellar-1"), "gauges.water.max: 2");
  await button(row("cellar-2"), "Switch off").click();
  await confirm(page, "Switch off");
  await shows(row("cellar-2"), "disabled");
  await shows(row("cellar-1"), "firing");
});

test("a service's page and its log say who switched a rule off, why and until when", async () => {
  await heat(20);
  const override = {
    command: "disable-rule",
    rule: "mistyped",
    by: "ann",
    reason: "typo",
    ttl: "2h",
  };
  await weir.post("overrides", override);
  const page = await open("#/services/boiler", { hasFailures: true });
  await shows(rule(page, "mistyped"), /Switched off by ann: typo\. It ends in 1 h 5\d min/);
  await panel(page, "Latest decisions").getByRole("link", { name: "All" }).click();
  await shows(page.getByRole("table"), /disable-rule\s+boiler\s+ann\s+Rule mistyped: typo.*Until/s);
});
