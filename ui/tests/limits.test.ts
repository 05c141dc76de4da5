// Tests that the console shows who has reached one of Weir's capacity limits, and how to fix that.

import { beforeAll, test } from "vitest";
import { browse, panel, shows } from "./support/browser";
import { oneOffHeartbeat, Weir } from "./support/stack";

const weir = new Weir();
const open = browse(weir);
const SERVICE = "<b>noisy</b>";

beforeAll(() => weir.start(""));

test("a service at a limit is named on the overview, on its page and in the list", async () => {
  const page = await open("#/limits", { hasFailures: true });
  await shows(page.locator("main"), "Nobody is at a limit");
  // The overrides of an unknown service are charged to the whole fleet.
  await weir.introduce(oneOffHeartbeat(SERVICE));
  // A service may have 200 overrides.
  const pause = (_: unknown, id: number) => ({ command: "pause", service: SERVICE, id: `p${id}` });
  await weir.post("overrides", Array.from({ length: 201 }, pause));
  await shows(page.getByRole("table"), /<b>noisy<\/b>\s+service\s+overrides.*End those that/s);

  await page.keyboard.press("1");
  const concern = /At the limit on overrides: a pause of <b>noisy<\/b> was rejected/;
  await panel(page, "What needs attention").getByRole("link", { name: concern }).click();
  await shows(panel(page, "Limits"), /the limit is 200.*End those that/s);
  await page.keyboard.press("0");
  await shows(page.getByRole("heading", { level: 1 }), "Limits");
});
