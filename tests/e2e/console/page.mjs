// What the scenarios share. Each is run by `console.rs`, with the console's link as its argument.

import assert from "node:assert/strict";
import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const { chromium } = createRequire(new URL("../../.tools/web/", import.meta.url))("playwright-core");
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"];

export const link = process.argv[2];

/** Has the test do something outside the browser, and gives its answer. */
export async function outside(what) {
  console.log(what);
  return (await answers.next()).value;
}

/** Runs a scenario, which gets a way to open the console in a browser profile of its own. */
export async function scenario(play) {
  const browser = await chromium.launch({ executablePath: process.env.CHROMIUM, args: QUIET });
  const [faults, pages] = [[], []];
  const open = async (url = link, options = {}) => {
    const page = await (await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options })).newPage();
    page.setDefaultTimeout(45_000);
    page.on("pageerror", (error) => faults.push(error.stack));
    page.on("console", (said) => said.text().includes("Content Security Policy") && faults.push(said.text()));
    pages.push(page);
    await page.goto(url);
    return page;
  };
  try {
    await play(open);
    assert.deepEqual(faults, []);
    console.log("passed");
  } catch (error) {
    for (const page of pages.filter((it) => !it.isClosed())) console.error(await page.locator("body").innerText());
    console.error(faults);
    throw error;
  } finally {
    await browser.close();
  }
}

/** The tab that is shown. */
export const tab = (page) => page.locator("main > :not([hidden])");
export const sees = (page, text) => tab(page).getByText(text).filter({ visible: true }).first().waitFor();
export const press = (page, name) => tab(page).getByRole("button", { name, exact: true }).first().click();
export const transcript = (page) => tab(page).getByRole("log").innerText();

export async function type(page, text, key = "Enter") {
  // By its handle, since a tool may show another tab.
  const composer = await tab(page).getByLabel("Message").elementHandle();
  await composer.fill(text);
  await composer.press(key);
  await page.waitForFunction((it) => it.value === "" && !it.closest("footer").querySelector(".outbox p"), composer);
}

export async function launch(page, manifest) {
  await tab(page).getByLabel("Agent").first().selectOption({ label: manifest });
  await page.locator(`option[value$="${manifest}"][selected]`).waitFor({ state: "attached" });
  await press(page, "Launch");
  await sees(page, "idle");
}
