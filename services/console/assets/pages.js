// The tabs whose content is fetched whole.

import { copy, fields, one, parse, slot } from "./dom.js";
import { Launchpad } from "./launchpad.js";
import { ask, filler } from "./server.js";

/** @import {Tab, View} from "./tabs.js" */

const REFRESH_MS = 3000;

/** Runs `work` now and then while the element is in view, and gives a way to run it now. @param {HTMLElement} element @param {() => Promise<unknown>} work */
function kept(element, work) {
  let isBusy = false;
  const run = () => {
    if (isBusy || element.hidden || document.hidden) return;
    isBusy = true;
    void work().finally(() => (isBusy = false));
  };
  setInterval(run, REFRESH_MS);
  return run;
}

/** @param {(opener: HTMLElement) => void} open @returns {View} */
export function home(open) {
  const element = copy("home");
  const launchpad = new Launchpad(slot(element, "launchpad"));
  const fillSessions = filler(() => slot(element, "sessions"));
  element.onsubmit = async (event) => {
    event.preventDefault();
    const { target: form, submitter } = event;
    if (!(form instanceof HTMLFormElement && submitter instanceof HTMLButtonElement)) return;
    submitter.disabled = true;
    const { ok, html } = await ask(form.dataset.post ?? "", fields(form));
    submitter.disabled = false;
    slot(element, "alert").replaceChildren(ok ? "" : parse(html));
    if (ok) open(one(parse(html), "[data-open]", HTMLElement));
    else element.scrollTo(0, 0);
  };
  const refresh = () => Promise.all([fillSessions("sessions"), launchpad.show()]);
  return { element, shown: kept(element, refresh) };
}

/** @returns {View} */
export function machines() {
  const element = copy("machines");
  const fill = filler(() => slot(element, "machines"));
  return { element, shown: kept(element, () => fill("machines")) };
}

/** @param {Tab} tab @returns {View} */
export function entity({ target, owner }) {
  const element = copy("entity");
  const fill = filler(() => slot(element, "entity"));
  return { element, shown: () => void fill(`entity?${new URLSearchParams({ name: target, owner }).toString()}`) };
}

/** @param {Tab} tab @returns {View} */
export function url({ target }) {
  const element = copy("url");
  Object.assign(one(element, "a", HTMLAnchorElement), { href: target, textContent: target });
  return { element };
}
