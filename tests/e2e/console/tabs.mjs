// Tabs: the agent's tools for them, subagents, older history, and what closing one does.

import assert from "node:assert/strict";

import { launch, outside, press, scenario, sees, tab, transcript, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  const show = () => page.getByRole("navigation").getByRole("button", { name: "/tool open_tab" }).click();
  await launch(page, "tabs");
  await type(page, '/tool open_tab {"url": "javascript:1"}');
  await sees(page, "Give either");
  await type(page, '/tool open_tab {"entity": "read-only"}');
  await sees(page, "filesystem-paths");
  await show();
  await type(page, '/tool open_tab {"url": "http://127.0.0.1:9/report"}');
  await sees(page, "wants to show you");
  await show();
  await type(page, "/tool tab_list {}");
  const listed = JSON.parse(await tab(page).locator(".call", { hasText: "tab_list" }).locator(".result").textContent());
  assert.deepEqual(listed.map((it) => it.kind), ["home", "machines", "session", "entity", "url"]);
  await type(page, `/tool tab_close {"tab_id": "${listed[4].tab_id}"}`);
  await page.getByRole("button", { name: "127.0.0.1:9" }).waitFor({ state: "detached" });

  await sees(page, "idle");
  await type(page, '/tool agent_session_create {"name": "helper", "text": "from below"}');
  await press(page, "Open");
  await tab(page).locator(".prose", { hasText: "from below" }).waitFor();
  await page.getByLabel("Close the tab").last().click();

  await outside("fill the history");
  await page.reload();
  await show();
  await sees(page, "turn 129");
  assert.doesNotMatch(await transcript(page), /javascript/);
  await tab(page).getByRole("log").hover();
  await page.mouse.wheel(0, -1e6);
  await tab(page).locator(".call", { hasText: "javascript" }).getByText("failed").waitFor();
  assert.equal(await tab(page).locator(".said").count(), 6 + 130);

  // The grace period is an hour, so only a detach can stop it.
  assert.equal(await outside("the epoch"), "1");
  await page.getByLabel("Close the tab").first().click();
  await sees(page, "not running");
});
