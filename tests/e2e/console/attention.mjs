// A notification's link opens its session, which calls the user back from another tab.

import assert from "node:assert/strict";

import { link, outside, press, scenario, sees } from "./page.mjs";

await scenario(async (open) => {
  const page = await open(link, { permissions: ["notifications"] });
  await sees(page, "New session");
  const id = await outside("a session");
  await page.goto(`${link.split("#")[0]}#session=${id}`);
  await sees(page, "idle");
  await page.evaluate(() => {
    globalThis.shown = [];
    globalThis.Notification = class extends globalThis.Notification {
      constructor(title, options) {
        super(title, options);
        globalThis.shown.push(this);
      }
    };
  });
  const home = () => page.getByRole("navigation").getByRole("button", { name: "Home" }).click();
  const titled = (title) => page.waitForFunction((it) => document.title === it, title);
  const follow = () => page.evaluate(() => globalThis.shown.at(-1).onclick());

  await home();
  await outside("a call");
  await titled("● Outrigger");
  await follow();
  await press(page, "Allow once");
  await sees(page, "working");
  await home();
  await outside("its end");
  await titled("✓ Outrigger");
  await follow();
  await titled("Outrigger");
  const titles = await page.evaluate(() => globalThis.shown.map((it) => it.title));
  assert.deepEqual(titles, ["waits for you", "has finished"].map((what) => `Session ${id.slice(0, 8)} ${what}`));
});
