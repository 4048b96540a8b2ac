// The tabs whose content is fetched whole.

import { copy, one, slot } from "./dom.js";
import { filler } from "./server.js";

/** @import {Tab, View} from "./tabs.js" */

const REFRESH_MS = 3000;

/** Runs `work` now and then while the element is in view, and gives a way to run it now. @param {HTMLElement} element @param {() => Promise<unknown>} work */
export function kept(element, work) {
  let isBusy = false;
  const run = () => {
    if (isBusy || element.hidden || document.hidden) return;
    isBusy = true;
    void work().finally(() => (isBusy = false));
  };
  setInterval(run, REFRESH_MS);
  return run;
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
