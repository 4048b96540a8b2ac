// A session in a private copy, and its changes.

import { launch, outside, press, scenario, sees, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await tab(page).getByLabel("Model", { exact: true }).fill("echo/echo");
  await sees(page, "would start in an empty folder");
  await tab(page).getByLabel("Working directory").fill(await outside("the folder"));
  await tab(page).getByLabel("Work in a private copy").check();
  await sees(page, "a copy of");
  await launch(page, "coder");
  await press(page, "Changes");
  await sees(page, "There are no changes");
  await press(page, "Close");

  await type(page, '/tool read_file {"path": "a"}');
  await sees(page, "done");
  await type(page, '/tool write_file {"path": "a", "content": "<b>new</b>"}', "Alt+Enter");
  await outside("the change");
  await press(page, "Changes");
  const changes = tab(page).getByRole("region", { name: "Changes" });
  await changes.getByText("+1 −9").waitFor();
  await changes.locator("del", { hasText: "7" }).waitFor();
  await changes.locator("ins", { hasText: "<b>new</b>" }).waitFor();
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/changes.png` });
});
