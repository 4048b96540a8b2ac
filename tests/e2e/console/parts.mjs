// Reasoning, an image, progress, an interrupt, a question, and a message that is refused.

import assert from "node:assert/strict";

import { launch, outside, press, scenario, sees, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await launch(page, "thinker");
  await type(page, "Think.");
  await tab(page).getByText("Reasoning").click();
  await sees(page, "At first");
  await outside("go on");
  await sees(page, "At first, then");
  await tab(page).getByRole("cell", { name: "42" }).waitFor();
  await sees(page, "11 in · 7 out · ≈$0.0018");
  assert.equal(await tab(page).locator(".reasoning[open]").count(), 1);

  await page.getByRole("button", { name: "Home" }).click();
  await launch(page, "odd");
  await type(page, '/tool draw {"bytes": 9}');
  await tab(page).locator('.call img[src^="data:image/png"]').waitFor({ state: "attached" });
  await sees(page, "idle");
  await type(page, "/tool crawl {}");
  await sees(page, "1 of 4 A start");
  await page.keyboard.press("Escape");
  await sees(page, "cancelled");

  await type(page, "/ask Which colour?");
  await tab(page).getByLabel("Your answer").fill("teal");
  await page.keyboard.press("Enter");
  await tab(page).locator(".prose", { hasText: "teal" }).waitFor();

  const long = "x".repeat((1 << 20) + 1);
  await tab(page).getByLabel("Message").evaluate((box, text) => (box.value = text), long);
  await press(page, "Send");
  await tab(page).getByRole("alert").getByText("limit-exceeded · on laptop").waitFor();
  assert.equal((await tab(page).getByLabel("Message").inputValue()).length, long.length);

  await tab(page).getByRole("switch", { name: "Continue in background" }).click();
  await sees(page, "It goes on with nobody attached");
  await page.getByLabel("Close the tab").last().click();
});
