// Whatever a model or a tool says stays text, and a page with no token shows nothing.

import assert from "node:assert/strict";

import { launch, link, outside, scenario, sees, tab, type } from "./page.mjs";

await scenario(async (open) => {
  // Without the policy, so that it is the escaping which is tested.
  const page = await open(link, { bypassCSP: true });
  const fetched = [];
  page.on("request", (request) => fetched.push(request.url()));
  await launch(page, "teller");
  await type(page, await outside("the text"));
  await sees(page, "idle");
  await tab(page).locator(".call .result").waitFor({ state: "attached" });
  await tab(page).locator(".prose", { hasText: "the end" }).waitFor();
  await tab(page).locator(".call summary").click();
  await tab(page).locator(".call .result").getByText("<script>window.owned").waitFor();
  await tab(page).locator(".prose").getByText("<script>window.owned").waitFor();
  await tab(page).locator(".prose a", { hasText: "run me" }).click();

  assert.equal(await page.evaluate(() => window.owned), undefined);
  assert.equal(await tab(page).locator("script, img, iframe, style, [onerror]").count(), 0);
  const links = await tab(page).locator("a[href]").evaluateAll((all) => all.map((it) => new URL(it.href).pathname));
  assert.deepEqual(links, ["/pixel.png"]);
  assert.deepEqual(fetched.filter((url) => url.includes("pixel")), []);
  await page.getByRole("button", { name: "Home" }).click();
  await sees(page, "<script>window.owned");
  assert.equal(await page.evaluate(() => window.owned), undefined);

  const stranger = await open(link.split("#")[0]);
  await stranger.getByText("This console needs its link").waitFor();
  await outside("rotate");
  await page.getByText("This console needs its link").waitFor();
});
