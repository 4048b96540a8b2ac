// The tabs whose content is fetched whole.

import { copy, fields, one, parse, slot } from "./dom.js";
import { ask } from "./server.js";

/** @import {Tab, View} from "./tabs.js" */

const REFRESH_MS = 3000;
const TYPING_MS = 250;

/**
 * Gives a function that fills an element with an answer, unless a later one has been asked for.
 * @param {() => HTMLElement} element
 * @returns {(path: string, form?: Record<string, string>) => Promise<void>}
 */
function filler(element) {
  let [asked, shown] = [0, ""];
  return async (path, form) => {
    const turn = ++asked;
    const answer = await ask(path, form);
    if (turn === asked && (answer.html !== shown || !element().firstChild)) {
      element().replaceChildren(parse((shown = answer.html)));
    }
  };
}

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
  const launchpad = slot(element, "launchpad");
  const fillSessions = filler(() => slot(element, "sessions"));
  const fillLaunchpad = filler(() => launchpad);
  const fillPreview = filler(() => slot(element, "preview"));
  let typing = 0;

  const preview = async () => {
    const form = launchpad.querySelector("form");
    if (form?.checkValidity()) await fillPreview("preview", fields(form));
    else if (form) slot(form, "preview").replaceChildren(parse('<p class="fine">Fill in the required fields to see it.</p>'));
  };
  const load = async (/** @type {Record<string, string>} */ { manifest = "", owner = "" }) => {
    const focused = launchpad.querySelector(":focus")?.getAttribute("name");
    await fillLaunchpad(`launchpad?${new URLSearchParams({ manifest, owner }).toString()}`);
    if (focused) one(launchpad, `[name="${CSS.escape(focused)}"]`, HTMLElement).focus();
    await preview();
  };
  launchpad.oninput = ({ target }) => {
    clearTimeout(typing);
    if (target instanceof HTMLSelectElement && target.form && "reloads" in target.dataset) void load(fields(target.form));
    else typing = setTimeout(() => void preview(), TYPING_MS);
  };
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
  const refresh = () => Promise.all([fillSessions("sessions"), launchpad.querySelector("form") ?? load({})]);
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
