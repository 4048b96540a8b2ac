// What would keep a session from starting is shown before its launch, and only until it is mended.

import assert from "node:assert/strict";

import { outside, press, scenario, sees, shoot, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  const errors = tab(page).locator(".error").filter({ visible: true });
  const isWell = () => errors.first().waitFor({ state: "detached" });
  await tab(page).getByLabel("Model", { exact: true }).fill("openai/any");
  await sees(page, "OPENAI_API_KEY");
  await tab(page).getByLabel("Model", { exact: true }).fill("");

  await outside("an agent");
  await tab(page).getByLabel("Agent").first().selectOption({ label: "far" });
  await tab(page).getByLabel("Working directory").fill("~/late");
  await errors.filter({ hasText: "ours" }).waitFor();
  await outside("the profile");
  await sees(page, "is not a folder there");
  await shoot(page, "problem");
  await press(page, "Launch");
  await tab(page).locator("[data-slot=outcome] .error").waitFor();
  assert.equal(await errors.count(), 1);
  await outside("the folder");
  await isWell();
  await outside("down");
  await errors.filter({ hasText: "worker" }).waitFor();
  await outside("up");
  await isWell();
  await press(page, "Launch");
  await tab(page).getByText("contained by").nth(1).waitFor();

  await outside("down");
  await tab(page).getByText("Your next message starts it again.").nth(1).waitFor();
  await shoot(page, "outage");
  assert.equal(await errors.count(), 1);
  assert.match(await errors.innerText(), /· on worker ·/);
  await page.getByRole("button", { name: "Home" }).click();
  await sees(page, "a tool has failed");
  await outside("up");
  await page.goBack();
  await page.waitForTimeout(1000); // A failed tool rests for a second.
  await type(page, '/tool list_directory {}');
  await tab(page).locator(".prose", { hasText: "file" }).waitFor();
  assert.equal(await tab(page).locator("aside .bad, footer .error").count(), 0);
});
