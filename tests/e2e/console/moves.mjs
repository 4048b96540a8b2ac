// A session that is owned elsewhere, an owner that goes away, and a console that does.

import { outside, press, scenario, sees, tab, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await sees(page, "running");
  await press(page, "Connect there");
  await sees(page, "chat on desk");

  await outside("kill the desk");
  await tab(page).getByRole("alert").getByText(/unavailable · on desk · [0-9a-f-]{36}/).waitFor();
  await outside("start the desk");
  await sees(page, "its owner failed");
  await tab(page).getByRole("alert").waitFor({ state: "detached" });
  await type(page, "second");
  await tab(page).locator(".prose", { hasText: "second" }).waitFor();

  await page.getByRole("button", { name: "Home" }).click();
  await press(page, "Resume here");
  await sees(page, "chat on laptop");
  await outside("kill the laptop");
  await sees(page, "connection to the console is lost");
  await outside("start the laptop");
  await press(page, "Start");
  await sees(page, "idle");
  await type(page, "third");
  await tab(page).locator(".prose", { hasText: "third" }).waitFor();
  await tab(page).locator(".prose", { hasText: "first" }).waitFor();
  await press(page, "Stop");
  await sees(page, "was stopped on request");
});
