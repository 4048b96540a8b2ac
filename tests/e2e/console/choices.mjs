// The console does only what the user chose: under double clicks, delay and lost connections.

import assert from "node:assert/strict";

import { launch, link, outside, press, scenario, sees, tab, type } from "./page.mjs";

/** Lets a scenario drop what the console says on its sockets, or refuse them. */
async function tapped(page) {
  const wire = { isMute: false, isDown: false, sockets: [] };
  await page.routeWebSocket(/session/, (socket) => {
    if (wire.isDown) return socket.close();
    socket.connectToServer().onMessage((message) => wire.isMute || socket.send(message));
    return wire.sockets.push(socket);
  });
  wire.cut = async () => {
    wire.isDown = true;
    await Promise.all(wire.sockets.splice(0).map((it) => it.close()));
    await sees(page, "connection to the console is lost");
  };
  await page.reload();
  return wire;
}

await scenario(async (open) => {
  const page = await open();
  const wire = await tapped(page);
  const field = (label) => tab(page).getByLabel(label).first();
  const queued = tab(page).getByLabel("Queued input");
  const texts = () => queued.evaluateAll((all) => all.map((it) => it.value));
  // Slow enough for the page to change between the two.
  const twice = async (button) => {
    await button.hover();
    for (const clickCount of [1, 2]) {
      await page.mouse.down({ clickCount });
      await page.mouse.up({ clickCount });
      await page.waitForTimeout(700);
    }
  };

  await tab(page).getByText("More settings").click();
  await field("Trust profile").selectOption({ label: "only-here" });
  await field("Approvals").selectOption({ label: "Refuse all" });
  await field("Working directory").fill("~/work");
  for (const [label, option] of [["Agent", "pair"], ["Owner of the chat", "desk"], ["Owner of the chat", "laptop"]]) {
    await field(label).selectOption({ label: option });
    await page.locator("option[selected]", { hasText: option }).waitFor({ state: "attached" });
    assert.match(await field("Trust profile").inputValue(), /only-here/);
    assert.deepEqual([await field("Approvals").inputValue(), await field("Working directory").inputValue()], ["APPROVALS_REFUSE", "~/work"]);
  }
  await field("Trust profile").selectOption("");
  await launch(page, "pair");
  await sees(page, "approvals: refuse");
  await press(page, "Ask me");
  await tab(page).getByText("approvals: refuse").waitFor({ state: "detached" });

  await type(page, "Read both.");
  await tab(page).locator(".modal").nth(1).waitFor();
  await twice(tab(page).getByRole("button", { name: "Allow once" }).last());
  assert.equal(await tab(page).locator(".modal").count(), 1);
  for (const text of ["one", "two", "three"]) await type(page, text, "Alt+Enter");
  await queued.nth(2).waitFor();
  await twice(tab(page).getByRole("button", { name: "Remove" }).last());
  assert.deepEqual(await texts(), ["one", "two"]);

  await queued.first().fill("dropped");
  await queued.first().press("Escape");
  await queued.last().fill("two, edited");
  await field("Message").focus();
  await sees(page, "not saved");
  await tab(page).getByRole("button", { name: "Move up" }).last().click();
  await tab(page).locator(".queued").first().getByText("not saved").waitFor();
  await wire.cut();
  wire.isDown = false;
  await tab(page).getByText("connection to the console is lost").waitFor({ state: "hidden" });
  await sees(page, "not saved");
  assert.deepEqual(await texts(), ["two, edited", "one"]);
  assert.equal(await tab(page).locator(".modal").count(), 1);
  await press(page, "Refuse");
  await sees(page, "before you saved it");
  assert.equal(await field("Message").inputValue(), "two, edited");
  await sees(page, "idle");

  wire.isMute = true;
  await field("Message").fill("");
  await field("Message").pressSequentially("yes\nok\n");
  await outside("await ok");
  wire.isMute = false;
  await page.reload();
  await sees(page, "idle");
  await tab(page).locator(".outbox p").first().waitFor({ state: "detached" });
  assert.equal(await field("Message").inputValue(), "");

  await type(page, "Take your time.");
  await sees(page, "Slowly");
  await wire.cut();
  await field("Message").press("Escape");
  wire.isDown = false;
  await sees(page, "idle");

  await field("Message").fill("half a thought");
  await page.getByLabel("Close the tab").click();
  await page.goto("about:blank");
  await page.goto(link.replace(/token=\w+/, "token=0ld"));
  await press(page, "Open");
  assert.equal(await field("Message").inputValue(), "half a thought");
});
