// Tests that overrides sent from the console take effect in a real service.

import { beforeAll, expect, test } from "vitest";
import { browse, button, confirm, dismissNotice, notices, panel, shows } from "./support/browser";
import { oneOffHeartbeat, type Program, produce, until, Weir } from "./support/stack";

const CONFIG = `
[fleet]
apply_within = "3s"

[dead_letters]
ramp = "100ms"

[dead_letters.policy.default]
verdict = "park"

[[rule]]
name = "db-down"
service = "billing"
when = 'dependencies["db"].status == "down"'
action = "pause"
`;

const weir = new Weir();
const open = browse(weir);
let service: { program: Program; topic: string };

beforeAll(async () => {
  // `orders` is a real process with the queue `work`. The other two are only a long-lived
  // heartbeat with the queue `main`, and confirm no command until a test sends its generation.
  service = weir.consumer("orders");
  await weir.start(CONFIG);
  await weir.introduce(
    oneOffHeartbeat("billing", { dependencies: { db: "down" } }),
    oneOffHeartbeat("audit"),
  );
  await until("orders is up", async () => (await weir.get("services/orders")).status === "up");
});

test("a pause is followed until it is confirmed, and the service stops until the resume", async () => {
  const { program, topic } = service;
  produce(topic, "before");
  await expect.poll(() => program.output).toContain("took before");
  await expect.poll(async () => (await weir.get("services/orders")).lag).toBe(0);
  const page = await open("#/services/orders");
  const queues = panel(page, "Queues");
  await shows(queues, "1 consumer running");

  await button(page, "Pause").first().click();
  await page.getByLabel("Duration").selectOption("1h");
  await page.getByLabel("Your name").fill("night shift");
  await confirm(page, "Pause", "db upgrade");
  await dismissNotice(page, /Confirmed: Pause orders\s+Pause applied by every live instance/);
  await shows(panel(page, "Overrides"), /paused by night shift\s+db upgrade.*ends in 59 min/s);

  // A running service would consume these long before they have waited for seconds.
  produce(topic, "during-1", "during-2", "during-3");
  await shows(queues, /paused\s+paused\s+paused\s+By .*db upgrade.*\s3\s+([2-9]|\d\d)[.\d]* s/s);
  expect(program.output).not.toContain("during");
  const chart = page.getByRole("img", { name: /^Lag/ });
  await expect.poll(() => chart.getAttribute("aria-label")).toContain("marked: pause");

  await button(panel(page, "Overrides"), "Resume").click();
  await shows(page.getByRole("dialog"), /This ends 1 override.*db upgrade/s);
  await confirm(page, "Resume");
  await dismissNotice(page, "Confirmed: Resume orders");
  await expect.poll(() => program.output.match(/took during/g)?.length).toBe(3);
});

test("a queue is scaled for a typed time, and cleared", async () => {
  // The first request below is refused, so the browser may log a failed request.
  const page = await open("#/services/orders", { hasFailures: true });
  await button(panel(page, "Queues"), "Scale").click();
  const dialog = page.getByRole("dialog");
  await dialog.getByLabel("Consumers").fill("2");
  await dialog.getByLabel("Reason").fill("backlog");
  await dialog.getByLabel("Duration").selectOption("other");
  await dialog.getByLabel("How long").fill("90");
  await button(dialog, "Scale").click();
  await shows(dialog, /Not sent\s+Ttl.*unit/s);

  await dialog.getByLabel("How long").fill(" 1h 30m ");
  await confirm(page, "Scale");
  await dismissNotice(page, "Confirmed: Scale orders / work");
  await shows(panel(page, "Queues"), /2 consumers\s+2 consumers running.*ends in 1 h 29 min/s);

  await button(page, "Clear").first().click();
  await confirm(page, "Clear");
  await dismissNotice(page, "Confirmed: Clear the overrides of orders");
  await shows(panel(page, "Queues"), "1 consumer running");
});

test("a queue is throttled, and the throttle is undone", async () => {
  const page = await open("#/services/orders");
  await button(panel(page, "Queues"), "Throttle").click();
  await page.getByLabel("Records a second").fill("2.5");
  await confirm(page, "Throttle", "gateway is slow");
  await dismissNotice(page, "Confirmed: Throttle orders / work");
  await shows(panel(page, "Queues"), /at most 2.5\/s.*gateway is slow/s);
  await shows(panel(page, "Overrides"), "throttled to 2.5/s");

  await button(panel(page, "Overrides"), "Undo").click();
  await confirm(page, "Undo");
  await shows(panel(page, "Queues"), "Nothing pauses or scales it");
});

test("nothing is sent without a reason, or after Escape", async () => {
  const page = await open("#/services/audit");
  const posts: string[] = [];
  page.on("request", (request) => request.method() === "POST" && posts.push(request.url()));
  await button(panel(page, "Queues"), "Pause").click();
  await page.getByLabel("Reason").fill("  ");
  await page.keyboard.press("Enter");
  await shows(page.getByRole("dialog"), "Now: 1 live instance");
  await page.keyboard.press("Escape");
  await page.getByRole("dialog").waitFor({ state: "detached" });
  expect(posts).toEqual([]);
});

test("an instance that does not apply a pause is named, until it does", async () => {
  const page = await open("#/services/audit");
  await button(panel(page, "Queues"), "Pause").click();
  await confirm(page, "Pause");
  await shows(notices(page), /Overdue: Pause audit.*Waiting for audit-1/s);
  await shows(panel(page, "Queues"), /paused\s+1 consumer running/);

  const queues = [{ name: "main", paused: true }];
  await weir.post("heartbeats", oneOffHeartbeat("audit", { generation: 1, queues }));
  await dismissNotice(page, "Confirmed: Pause audit / main");
});

test("the overview says what a rule did and why, and the rule can be overridden there", async () => {
  const page = await open("#/");
  const holds = panel(page, "Pauses and overrides");
  const billing = async () => (await weir.get("services/billing")).paused;
  await shows(panel(page, "What needs attention"), "db is down");
  await shows(holds, /billing is paused by rule db-down\s+dependencies\["db"\].status == "down"/);

  await button(holds, "Switch the rule off").click();
  await confirm(page, "Switch off");
  await shows(notices(page), "Overdue: Switch off rule db-down");
  const dependencies = { db: "down" };
  await weir.post("heartbeats", oneOffHeartbeat("billing", { generation: 2, dependencies }));
  await dismissNotice(page, "Confirmed: Switch off rule db-down");
  await shows(panel(page, "Latest decisions"), /disable-rule\s+(rule db-down|billing)/);
  await expect.poll(billing).toBe(false);
  await button(holds, "Switch on").click();
  await confirm(page, "Switch on");
  await dismissNotice(page, "Done: Switch on rule db-down");

  await button(holds, "Force resume").click();
  expect(await page.getByLabel("Duration").innerText()).not.toContain("Until");
  await confirm(page, "Force resume");
  await shows(holds, "billing is forced to run");
  await expect.poll(billing).toBe(false);
});

test("the fleet is frozen and unfrozen", async () => {
  const page = await open("#/");
  await button(page, "Freeze automation").click();
  await confirm(page, "Freeze");
  await dismissNotice(page, "Done: Freeze the whole fleet");
  await shows(panel(page, "What needs attention"), "Automation is frozen");
  await button(page, "Unfreeze automation").click();
  await confirm(page, "Unfreeze");
  await expect.poll(async () => (await weir.get("overview")).frozen).toBe(false);
});

/**
 * Builds a letter as JSON text, so that a number in its payload can exceed a double's precision.
 */
const letter = (id: string, error: string, payload = "{}") =>
  `{"id":"${id}","service":"orders","status":503,"error":"${error}","payload":${payload}}`;

test("a letter is inspected and replayed, and the service makes the call again", async () => {
  await weir.post("dead-letters", letter("pay/17", "busy", '{"cents":12345678901234567890}'));
  const page = await open("#/letters");
  await page.getByRole("link", { name: "pay/17" }).click();
  await shows(panel(page, "Payload"), '"cents": 12345678901234567890');
  await shows(page.locator("main"), "Parked because its policy says to park it");
  expect(service.program.output).not.toContain("retried");

  await button(page, "Replay").click();
  await confirm(page, "Replay 1 letter");
  await dismissNotice(page, /Confirmed: Replay letter pay\/17 of orders\s+Replayed 1 of 1/);
  await expect.poll(() => service.program.output).toContain("retried pay/17");
  await shows(panel(page, "Attempts"), "succeeded");
});

test("discarding a group takes the letters that were counted, and no others", async () => {
  const all = [letter("a", "no card 1"), letter("b", "no card 2"), letter("c", "timeout")];
  await weir.post("dead-letters", `[${all}]`);
  const page = await open("#/letters");
  // Letters are grouped by their error, with `#` in place of each number.
  const group = panel(page, "By error").getByRole("row", { name: "no card #" });
  await shows(group, /no card #\s+Such as: no card \d\s+2/);
  await button(group, "Discard").click();
  await shows(page.getByRole("dialog"), /cannot be undone.*would discard 2/s);

  await weir.post("dead-letters", letter("late", "no card 3"));
  const parked = async () =>
    (await weir.get("letters")).letters.map(({ id }: { id: string }) => id).sort();
  await expect.poll(parked).toContain("late");
  await confirm(page, "Discard 2 letters");
  await dismissNotice(page, "Discarded 2 of 2");
  await expect.poll(parked).toEqual(["c", "late"]);
});

test("a new rule that would pause many services is confirmed, and schedules are listed", async () => {
  const depots = [0, 1, 2, 3, 4, 5].map((number) => `depot-${number}`);
  await weir.introduce(...depots.map((name) => oneOffHeartbeat(name)));
  weir.reload(`${CONFIG}
[[rule]]
name = "wide"
service = "depot-*"
when = "alive"
action = "pause"

[[schedule]]
name = "quiet-hours"
cron = "* * * * *"
for = "1h"
service = "depot-*"
action = "mute"
`);
  const page = await open("#/rules");
  await shows(panel(page, "Schedules"), /quiet-hours\s+open\s+mute depot-\*.*closes in/is);
  await button(page, "Confirm").click();
  await confirm(page, "Confirm");
  await until("the rule pauses", async () => (await weir.get("services/depot-0")).paused);
});

test("a poison record is peeked at and skipped, and the group is rewound", async () => {
  const { program, topic } = weir.consumer("ledger");
  const group = `${topic}.group`;
  await until("ledger is up", async () => (await weir.get("services/ledger")).status === "up");
  produce(topic, "first", '{"poison":"<img src=x onerror=alert(1)>"}', "last");
  const committed = async () => (await weir.get(`groups/${group}`)).partitions?.[0]?.committed;
  await expect.poll(committed).toBe(1);
  const page = await open(`#/groups/${group}`);
  const records = panel(page, "Next records");
  const dialog = page.getByRole("dialog");

  await button(records, "Peek").click();
  await shows(records, /Offset\s+1\s.*<img src=x onerror=alert\(1\)>.*json, 41 bytes.*weir skip/s);
  await button(records, "Skip").click();
  await shows(dialog, "would move the group past the record at offset 1");
  await confirm(page, "Skip", "broken JSON");
  await dismissNotice(page, /Confirmed: Skip offset 1.*parked as the letter.*Open the letter/s);
  await expect.poll(() => program.output).toContain("took last");
  await expect.poll(committed).toBe(3);

  await button(page, "Seek").click();
  await dialog.getByLabel("Go to").selectOption("earliest");
  await dialog.getByLabel("Partitions").selectOption(`${topic}:0`);
  await shows(dialog, "1 of 1 partition, with 3 records to repeat and 0 to pass over");
  await confirm(page, "Seek", "bad deploy");
  await shows(notices(page), /Confirmed: Seek group.*3 records to repeat.*Undo/s);
  await expect.poll(() => program.output.match(/took first/g)?.length).toBe(2);
});
