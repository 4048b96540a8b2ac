// Neither a refresh, a reconnect nor a row of tabs takes from the user what they are looking at.

import assert from "node:assert/strict";

import { isInSight, outside, scenario, sees, shoot, slowLink, tab, transcript } from "./page.mjs";

await scenario(async (open) => {
  const link = await slowLink();
  const page = await open(link.url, { viewport: { width: 1000, height: 700 } });
  const rows = tab(page).locator(".sessions li");
  const home = page.getByRole("button", { name: "Home" });
  for (const count of [20, 80]) {
    await rows.nth(count - 1).waitFor();
    await tab(page).getByRole("button", { name: "Show more" }).click();
  }
  await rows.nth(205).waitFor();

  const aimedAt = rows.nth(2).getByRole("button", { name: "Open" });
  const id = await aimedAt.getAttribute("data-open");
  await aimedAt.focus();
  await aimedAt.hover();
  await outside("another session");
  await outside("turn 30.");
  await page.waitForResponse(/sessions/);
  assert.equal(await aimedAt.getAttribute("data-open"), id);
  await page.mouse.move(0, 0);
  await rows.nth(206).waitFor();
  assert.equal(await page.locator(":focus").getAttribute("data-open"), id);

  for (let index = 8; index >= 0; index--) {
    await home.click();
    await rows.nth(index).getByRole("button", { name: "Open" }).click();
  }
  await sees(page, "turn 30.");
  await shoot(page, "tabs");
  assert.ok(await isInSight(home));
  await page.goBack();
  await sees(page, "New session");
  await page.goForward();

  const log = tab(page).getByRole("log");
  await log.evaluate((it) => it.scrollTo(0, 400));
  link.cut();
  await sees(page, "connection to the console is lost");
  await outside("turn 31.");
  link.mend();
  await log.locator(".prose", { hasText: "turn 31." }).waitFor();
  assert.equal(await log.evaluate((it) => it.scrollTop), 400);
  assert.deepEqual((await transcript(page)).match(/\d+/g).map(Number), Array.from({ length: 64 }, (_, index) => index >> 1));
});
