// A whole piece of work, with a tool on another machine.

import assert from "node:assert/strict";

import { link, outside, press, scenario, sees, shoot, tab, transcript, type } from "./page.mjs";

await scenario(async (open) => {
  const page = await open();
  await tab(page).getByLabel("Agent").first().selectOption({ label: "builder" });
  const picker = tab(page).getByLabel(/^place/);
  await picker.waitFor();
  const offered = (group) => picker.locator(`optgroup[label="${group}"] option`).allTextContents();
  assert.deepEqual(await offered("Machines"), ["laptop", "worker"]);
  assert.ok((await offered("Trust profiles")).includes("read-only"));
  await picker.selectOption({ label: "read-only" });
  await tab(page).getByRole("region", { name: "Machine laptop" }).getByText("under read-only").first().waitFor();
  await picker.selectOption({ label: "worker" });
  await tab(page).getByLabel("Working directory").fill("relative");
  await sees(page, "must start with");
  await tab(page).getByLabel("Working directory").fill("~/work");
  await tab(page).getByRole("region", { name: "Machine worker" }).getByText("shell").waitFor();
  await shoot(page, "launchpad");
  await press(page, "Launch");
  await tab(page).getByRole("region", { name: "Machine worker" }).getByText("contained by").nth(1).waitFor();

  await type(page, "The greeting has a typo. Mend it, and check the result.");
  await tab(page).locator(".diff ins", { hasText: "Hello, world" }).waitFor();
  await tab(page).locator(".modal", { hasText: "sh greet.sh" }).waitFor();
  await type(page, "Say which file it was, too.");
  await type(page, "Then write some docs.", "Alt+Enter");
  await type(page, "Commit it.", "Alt+Enter");
  await shoot(page, "session");

  const phone = await open(link, { viewport: { width: 390, height: 760 }, colorScheme: "dark", hasTouch: true, isMobile: true });
  await sees(phone, "waits for you");
  await shoot(phone, "phone-home");
  await press(phone, "Open");
  await sees(page, "2 viewers");
  const queued = (on) => tab(on).getByLabel("Queued input");
  await queued(page).nth(1).fill("Then write a test.");
  await queued(page).nth(1).press("Enter");
  await tab(phone).locator(".queued", { hasText: "a test." }).waitFor();
  await shoot(phone, "phone");
  await tab(phone).getByRole("button", { name: "Move up" }).last().click();
  await tab(page).locator(".queued").last().getByText("a test.").waitFor();
  await tab(page).getByRole("button", { name: "Hold" }).last().click();
  await sees(phone, "held");

  await tab(page).locator(".modal button").first().click();
  await sees(page, "The typo was in");
  await tab(page).getByLabel("Message").fill("half a thought");
  await page.reload();
  await sees(page, "The typo was in");
  assert.equal(await tab(page).getByLabel("Message").inputValue(), "half a thought");
  await outside("go on");
  await press(page, "Release");
  for (const viewer of [page, phone]) await sees(viewer, "All done.");
  assert.match(await transcript(page), /Say which file.*The typo was in greet\.sh, which now prints:\s+Hello, world\s+Commit it\.\s+Then write a test\./s);
  assert.equal(await transcript(page), await transcript(phone));
  await shoot(page, "done");

  await press(phone, "Where");
  await tab(phone).getByRole("switch", { name: "Offer shell" }).click();
  await tab(page).getByRole("switch", { name: "Offer shell", checked: false }).waitFor();
  await shoot(phone, "phone-where");
  await page.getByRole("button", { name: "Machines" }).click();
  await tab(page).getByRole("region", { name: "Machine worker" }).getByText("landlock").waitFor();
  await shoot(page, "machines");
});
