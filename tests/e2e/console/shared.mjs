// A guest finds a session that is shared with them, watches it, and then steers it.

import assert from "node:assert/strict";
import { outside, press, scenario, sees, shoot, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await sees(page, "shared by");
  assert.equal(await page.getByText("Resume here").count(), 0);
  await press(page, "Connect there");
  await sees(page, "The plan");
  assert.equal(await tab(page).getByRole("button", { name: /Stop|Changes|Allow all/ }).count(), 0);
  assert.equal(await tab(page).getByRole("textbox").filter({ visible: true }).count(), 0);
  await outside("steer");
  await type(page, "A guest's idea");
  await tab(page).locator(".said .author", { hasText: "bob" }).waitFor();
  await shoot(page, "shared");
  await outside("remove");
  await sees(page, "no such session");
});
