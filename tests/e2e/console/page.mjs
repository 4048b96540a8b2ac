// What the scenarios share. Each is run by `console.rs`, with the console's link as its argument.

import assert from "node:assert/strict";
import { once } from "node:events";
import { createRequire } from "node:module";
import { connect, createServer } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";

const { chromium, firefox } = createRequire(new URL("../../.tools/web/", import.meta.url))("playwright-core");
const answers = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const QUIET = ["--disable-gpu", "--disable-quic", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE 127.0.0.2"];

export const link = process.argv[2];
export const isFirefox = process.env.BROWSER.includes("firefox");

/** Has the test do something outside the browser, and gives its answer. */
export async function outside(what) {
  console.log(what);
  return (await answers.next()).value;
}

/**
 * Firefox's own requests go to a proxy at a port that has been closed. Playwright 1.65 and later
 * need a newer Firefox than Debian's.
 */
async function startBrowser() {
  const executablePath = process.env.BROWSER;
  if (!isFirefox) return chromium.launch({ executablePath, args: QUIET });
  const server = createServer().listen(0, "127.0.0.1");
  await once(server, "listening");
  const { port } = server.address();
  server.close();
  const proxy = { type: 1, http: "127.0.0.1", http_port: port, ssl: "127.0.0.1", ssl_port: port, failover_direct: false, allow_bypass: false };
  const firefoxUserPrefs = Object.fromEntries(Object.entries(proxy).map(([name, value]) => [`network.proxy.${name}`, value]));
  return firefox.launch({ channel: "moz-firefox", executablePath, firefoxUserPrefs: { ...firefoxUserPrefs, "network.dns.disabled": true } });
}

/**
 * The console through a link of 200 ms there and back and 2 Mbit/s, which can be cut. The console
 * answers to any loopback address at its own port.
 */
export async function slowLink() {
  const url = new URL(link);
  const sockets = new Set();
  let isUp = true;
  const carry = (from, to) => {
    let queue = Promise.resolve();
    const later = (bytes, act) => {
      const arrived = sleep(100);
      queue = queue.then(() => Promise.all([arrived, sleep(bytes / 250)])).then(act);
    };
    sockets.add(from.unref());
    from.on("data", (data) => later(data.length, () => to.write(data)));
    from.on("error", () => {}).on("close", () => later(0, () => to.end()));
  };
  const server = createServer((near) => {
    if (!isUp) return near.destroy();
    const far = connect(Number(url.port), "127.0.0.1");
    carry(near, far);
    carry(far, near);
  });
  url.hostname = "127.0.0.2";
  await once(server.listen(Number(url.port), url.hostname).unref(), "listening");
  const cut = () => {
    isUp = false;
    for (const socket of sockets) socket.destroy();
  };
  return { url: url.href, cut, mend: () => (isUp = true) };
}

/** With SCREENSHOTS set, saves the page there, light and dark. */
export async function shoot(page, name) {
  if (!process.env.SCREENSHOTS) return;
  for (const colorScheme of isFirefox ? ["firefox"] : ["dark", "light"]) {
    if (!isFirefox) await page.emulateMedia({ colorScheme });
    await page.screenshot({ path: `${process.env.SCREENSHOTS}/${name}-${colorScheme}.png`, caret: "initial" });
  }
}

/** Whether the middle of an element is on the screen, with nothing over it. */
export const isInSight = (locator) =>
  locator.evaluate((it) => {
    const { x, y, width, height } = it.getBoundingClientRect();
    return it.contains(it.ownerDocument.elementFromPoint(x + width / 2, y + height / 2));
  });

/** Runs a scenario, which gets a way to open the console in a browser profile of its own. */
export async function scenario(play) {
  const browser = await startBrowser();
  const [faults, pages] = [[], []];
  const open = async (url = link, options = {}) => {
    const page = await (await browser.newContext({ viewport: { width: 1280, height: 800 }, ...options })).newPage();
    page.setDefaultTimeout(45_000);
    page.on("pageerror", (error) => faults.push(error.stack));
    // A screenshot in Firefox adds a style to the page.
    const isBreach = (said) => /Content.Security.Policy/.test(said.text()) && !(isFirefox && process.env.SCREENSHOTS);
    page.on("console", (said) => isBreach(said) && faults.push(said.text()));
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
