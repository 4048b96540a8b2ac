// From a first run to a fork, on a phone's screen and a slow link.

import assert from "node:assert/strict";

import { isFirefox, isInSight, outside, press, scenario, sees, shoot, slowLink, tab } from "./page.mjs";

await scenario(async (open) => {
  const page = await open((await slowLink()).url, { viewport: { width: 390, height: 700 }, hasTouch: !isFirefox });
  const field = (label) => tab(page).getByLabel(label, { exact: true });
  const button = (name) => tab(page).getByRole("button", { name, exact: true }).first();
  const send = async (text, how = "[value=send]") => {
    await field("Message").fill(text);
    await tab(page).locator(`.composer ${how}`).click();
    await tab(page).locator(".outbox p").waitFor({ state: "detached" });
  };

  await sees(page, "First, choose a model");
  await shoot(page, "first-run");
  await tab(page).getByLabel("Provider").selectOption("openai");
  await field("Base URL").fill(await outside("the endpoint"));
  await field("API key").fill("wrong-key");
  await press(page, "List its models");
  await sees(page, "refused the key");
  await field("API key").fill("right-key");
  await press(page, "List its models");
  await field("Default model").fill("small");
  assert.deepEqual(await tab(page).locator("#offered-models option").evaluateAll((all) => all.map((it) => it.value)), ["large", "small"]);
  await shoot(page, "first-model");
  await press(page, "Make it the default");
  await page.waitForFunction(() => globalThis.document.querySelector("[name=model]").value === "openai/small");
  const folder = await outside("the folder");
  await field("Working directory").fill(folder);
  await press(page, "Launch");
  await sees(page, "idle");

  await send("/nothing");
  await sees(page, "There is no command");
  assert.equal(await field("Message").inputValue(), "/nothing");
  await field("Message").fill("Mend @gre");
  await tab(page).getByRole("option", { name: "greet.py" }).waitFor();
  await tab(page).locator("[type=file]").setInputFiles(await outside("a picture"));
  await tab(page).locator(".attachments img").waitFor();
  await shoot(page, "compose");
  await tab(page).getByRole("option", { name: "greet.py" }).click();
  await field("Message").evaluate(async (box) => {
    const { DataTransfer, Event, File, OffscreenCanvas } = globalThis;
    const canvas = new OffscreenCanvas(40, 30);
    canvas.getContext("2d").fillRect(5, 5, 20, 20);
    for (const [type, member] of [["paste", "clipboardData"], ["drop", "dataTransfer"]]) {
      const data = new DataTransfer();
      data.items.add(new File([await canvas.convertToBlob()], `${type}.png`, { type: "image/png" }));
      box.dispatchEvent(Object.assign(new Event(type, { bubbles: true }), { [member]: data }));
    }
  });
  await tab(page).locator(".attachments img").nth(2).waitFor();
  await page.reload();
  await sees(page, "idle");
  assert.equal(await field("Message").inputValue(), "Mend @greet.py ");
  await press(page, "Send");

  await tab(page).locator(".modal", { hasText: "rm -r a b" }).waitFor();
  await tab(page).locator(".call", { hasText: "needs approval" }).waitFor();
  assert.equal(await tab(page).locator(".attached img").count(), 3);
  for (const text of ["One more thing.", "And another."]) await send(text, "[value=queue]");
  await field("Queued input").nth(1).waitFor();
  await shoot(page, "approval");
  await tab(page).locator(".pending").evaluate((it) => Promise.all(it.getAnimations().map(({ finished }) => finished)));
  assert.ok(await isInSight(button("Refuse")));
  assert.ok((await field("Queued input").first().boundingBox()).width > 300);
  for (const left of [1, 0]) {
    await press(page, "Remove");
    await field("Queued input").nth(left).waitFor({ state: "detached" });
  }
  await field("Your reason").fill("Keep those.");
  await press(page, "Refuse with this");
  await button("Always allow ./check in this project").waitFor();
  await shoot(page, "rule");
  await press(page, "Always allow ./check in this project");
  await tab(page).locator(".call", { hasText: "running" }).getByText("1 2 3").waitFor();
  await shoot(page, "output");
  await outside("its end");
  await tab(page).locator(".prose .syntax-keyword", { hasText: "def" }).waitFor();
  await sees(page, "idle");
  await sees(page, "context 1%");
  await shoot(page, "answer");

  await send("/approvals");
  await sees(page, "always allowed in this project");
  await shoot(page, "rules");
  await press(page, "Take back");
  await sees(page, "No command is always allowed.");
  await send("/diff");
  await tab(page).locator(".changes ins .syntax-keyword", { hasText: "return" }).waitFor();
  await shoot(page, "changes");
  await press(page, "Close");
  await send("/undo");
  await sees(page, "Took back turn 1");
  await send("Wait.");
  await press(page, "Interrupt");
  await sees(page, "The turn ended before the model answered.");
  await send("/rename The typo");
  await send("/help");
  await shoot(page, "help");
  await send("/fork");
  await tab(page).getByRole("heading", { name: "The typo (fork)" }).waitFor();
  await sees(page, "The turn ended before the model answered.");

  await page.getByRole("button", { name: "Home" }).click();
  const rows = tab(page).locator(".sessions li");
  await rows.nth(1).waitFor();
  await tab(page).locator(`#recent-folders option[value="${folder}"]`).waitFor({ state: "attached" });
  await field("Search sessions").fill("IT IS MENDED");
  await rows.locator(".excerpt").nth(1).waitFor();
  await rows.first().getByLabel("Rename or delete").click();
  await shoot(page, "home");
  await rows.first().getByLabel("Title").fill("Spare");
  await press(page, "Rename");
  await rows.filter({ hasText: "Spare" }).getByLabel("Rename or delete").click();
  page.once("dialog", (dialog) => dialog.accept());
  await press(page, "Delete");
  await rows.nth(1).waitFor({ state: "detached" });
  assert.deepEqual(await page.locator("nav .name").allTextContents(), ["Home", "Machines", "The typo"]);
});
