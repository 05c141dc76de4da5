// Tests that the console's generated types match the API. `dev/console types` regenerates them.

import openapiTS, { astToString } from "openapi-typescript";
import { afterAll, beforeAll, expect, test } from "vitest";
import { Weir } from "./support/stack";

const HEADER = "// Generated from Weir's OpenAPI spec by `dev/console types`. Do not edit.\n\n";

const weir = new Weir();
beforeAll(() => weir.start(""));
afterAll(() => weir.stop());

test("src/api/schema.d.ts is what the OpenAPI spec generates", async () => {
  // A field with a default stays optional, since Weir may leave it out when it has that value.
  const types = await openapiTS(await weir.get("openapi.json"), { defaultNonNullable: false });
  // Without the descriptions, the file changes only when the shape of the API does.
  const source = astToString(types, { formatOptions: { removeComments: true } });
  await expect(HEADER + source).toMatchFileSnapshot("../src/api/schema.d.ts");
});
