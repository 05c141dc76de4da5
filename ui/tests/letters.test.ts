// Tests finding dead letters, and that a discard affects only the letters that its dialog counted.
// A parked letter waits for an operator, and a settled one has its final outcome.

import { readFile } from "node:fs/promises";
import { beforeAll, expect, test } from "vitest";
import { browse, button, confirm, panel, shows } from "./support/browser";
import { Weir } from "./support/stack";

const CONFIG = `
[dead_letters.policy.default]
verdict = "park"

[dead_letters.policy.once]
verdict = "retry"
retries = 1
backoff = "10ms"
mode = "topic"

[dead_letters.policy.wait]
verdict = "retry"
`;

const weir = new Weir();
const open = browse(weir);
beforeAll(() => weir.start(CONFIG));

async function ids(service: string, state: string): Promise<string[]> {
  const { letters = [] } = await weir.get(`letters?service=${service}&state=${state}`);
  return letters.map(({ id }: { id: string }) => id).sort();
}

/** Posts letters, given by id with their own fields, and waits until Weir has them all. */
async function send(service: string, letters: Record<string, object>): Promise<void> {
  const all = Object.entries(letters);
  const events = all.map(([id, more]) => ({ id, service, status: 503, payload: 1, ...more }));
  await weir.post("dead-letters", events);
  const figures = async () => (await weir.get("letters/summary")).services?.[service] ?? {};
  await expect.poll(() => figures().then((it) => it.parked + it.waiting)).toBe(all.length);
  // The letters' rows reach Redis apart from their summary.
  const rows = async () => (await weir.get(`letters?service=${service}`)).letters;
  await expect.poll(rows).toHaveLength(all.length);
}

test("a row's discard leaves the letters that park while the dialog is open", async () => {
  await weir.post("overrides", { command: "pause", service: "late", id: "hold" });
  // `answer` is the decision on the override. While the pause lasts, no letter is retried.
  await expect.poll(async () => (await weir.get("override?id=hold")).answer).toBeTruthy();
  // These letters have no topic to return to, so the first attempt parks them with the same error.
  const waits = { error: "busy", policy: "once" };
  const parked = { error: "busy" };
  await send("late", { a: parked, b: parked, c: waits, d: waits, e: waits, f: waits });
  const page = await open("#/letters?service=late");
  const row = panel(page, "By error").getByRole("row", { name: "busy" });
  await shows(row, /busy\s+2\s+4/);
  await button(row, "Discard").click();
  await shows(page.getByRole("dialog"), "would discard 2");

  await weir.post("overrides", { command: "resume", service: "late" });
  await expect.poll(() => ids("late", "parked")).toHaveLength(6);
  await confirm(page, "Discard 2 letters");
  await expect.poll(() => ids("late", "settled")).toEqual(["a", "b"]);
  expect(await ids("late", "parked")).toEqual(["c", "d", "e", "f"]);
});

test("a text selects only the errors that have it, and a row only its own letters", async () => {
  const failed = (exception: string) => ({ error: "failed", exception });
  await send("rows", {
    a: { error: "order 4711 not found" },
    b: { error: "order 9999 not found" },
    c: failed("ValidationException"),
    d: failed("SocketException"),
    e: { status: null },
  });
  const page = await open("#/letters?service=rows&error=order+4711");
  await button(page, "Discard these").click();
  await shows(page.getByRole("dialog"), /would discard \d/);
  expect(await page.getByRole("dialog").innerText()).toContain("would discard 1");
  await shows(panel(page, "Letters"), "order 4711 not found");
  await confirm(page, "Discard 1 letter");
  for (const name of ["ValidationException", "no answer"]) {
    await button(panel(page, "By error").getByRole("row", { name }), "Discard").click();
    await confirm(page, "Discard 1 letter");
  }
  await expect.poll(() => ids("rows", "parked")).toEqual(["b", "d"]);
});

test("letters are found, selected and discarded, and say what became of them", async () => {
  const request = { method: "GET", url: "/pay?token=sesame", headers: { "X-Api-Key": "sesame" } };
  await send("payments", {
    "pay-1": { correlationId: "trace-1" },
    "pay-2": { status: 500 },
    "pay-3": { status: 404, error: `too long ${"x".repeat(600)}` },
    "pay-4": { status: 429, policy: "wait", payload: null, request },
  });
  // The API refuses the status `5x`, and `hasFailures` keeps that request from failing the test.
  const page = await open("#/letters?service=paym&status=5x", { hasFailures: true });
  const letters = panel(page, "Letters");
  // This waits for any refusal, and the next line checks its wording.
  await shows(letters, /Status|deserialize/);
  expect(await letters.innerText()).toContain("is no HTTP status: give one such as 503");
  await page.getByLabel("HTTP status").fill("4xx");
  await shows(letters, /pay-3.*too long x+….*pay-4/s);
  expect(await letters.innerText()).not.toContain("pay-1");

  await page.getByLabel("HTTP status").fill("");
  await page.getByLabel("Select pay-1").check();
  await page.getByLabel("Select pay-3").check();
  await button(page, "Discard 2 selected").click();
  await page.getByLabel("Your name").fill("ana");
  await confirm(page, "Discard 2 letters", "test data");
  await expect.poll(() => ids("payments", "settled")).toEqual(["pay-1", "pay-3"]);

  await page.getByRole("link", { name: "Show all" }).click();
  await page.getByLabel("Id or correlation id").fill("trace-1");
  await shows(letters, "Discarded by ana");
  await letters.getByRole("link", { name: "pay-1" }).click();
  await shows(panel(page, "Letter"), /Discarded by\s+ana.*Reason\s+test data/s);

  await page.goto(`${weir.url}/#/letters/pay-4?service=payments`);
  await shows(page.locator("main"), /Held because .* no live instance. Fix: Start an instance/);
  await shows(panel(page, "Payload"), /token=\*\*\*.*X-Api-Key: \*\*\*/s);
  expect(await page.content()).not.toContain("sesame");
});

test("a payload is edited and replayed, and the letters are downloaded", async () => {
  await send("repair", { order: { payload: { amount: -1, password: "sesame" } } });
  const page = await open("#/letters/order?service=repair");
  await button(page, "Edit").click();
  await page.getByLabel("Content").fill('{"amount":12,"password":"***"}');
  await page.getByLabel("Your name").fill("ana");
  await button(page, "Save and replay").click();
  await shows(panel(page, "Letter"), /Edit of\s+order\s+Edited by\s+ana/);
  await shows(panel(page, "Payload"), '"amount": 12');
  await panel(page, "Letter").getByRole("link", { name: "order", exact: true }).click();
  await shows(panel(page, "Letter"), /Replaced by\s+order~/);
  await shows(panel(page, "Payload"), '"amount": -1');

  await page.goto(`${weir.url}/#/letters?service=repair`);
  const download = page.waitForEvent("download");
  await button(page, "Export").click();
  const letter = JSON.parse(await readFile(await (await download).path(), "utf8"));
  expect(letter.payload).toEqual({ amount: 12, password: "***" });
  await shows(page.getByRole("dialog"), "is masked in payload");
});
