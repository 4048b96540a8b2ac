// The Home tab: the launchpad, and the list of sessions.

import { copy, fields, one, parse, slot } from "./dom.js";
import { Launchpad } from "./launchpad.js";
import { kept } from "./pages.js";
import { ask, filler } from "./server.js";

/** @import {Tabs, View} from "./tabs.js" */

const FIRST_COUNT = 20;
const TYPING_MS = 250;
/** For so long after the pointer has moved over the list, its rows stay where they are. */
const AIMING_MS = 5000;

/** @param {Tabs} tabs @returns {View} */
export function home(tabs) {
  const element = copy("home");
  const launchpad = new Launchpad(slot(element, "launchpad"));
  const [list, alert] = [slot(element, "sessions"), slot(element, "alert")];
  const search = one(element, "[type=search]", HTMLInputElement);
  let [count, typing, aimingUntil] = [FIRST_COUNT, 0, 0];
  const fill = filler(() => list, (node) => node instanceof HTMLUListElement && performance.now() < aimingUntil && node.matches(":hover"));
  const fillList = () => fill(`sessions?${new URLSearchParams({ search: search.value, count: String(count) }).toString()}`);
  /** For a change that the user has asked for. */
  const fillListNow = () => {
    aimingUntil = 0;
    void fillList();
  };

  list.onpointermove = () => (aimingUntil = performance.now() + AIMING_MS);
  list.onclick = ({ target }) => {
    if (!(target instanceof Element && target.closest(".more"))) return;
    count *= 4;
    fillListNow();
  };
  search.oninput = () => {
    count = FIRST_COUNT;
    clearTimeout(typing);
    typing = setTimeout(fillListNow, TYPING_MS);
  };
  one(element, "[data-new]", HTMLElement).onclick = () => { one(element, ".new", HTMLElement).scrollIntoView(); };
  element.oninput = ({ target }) => {
    if (target instanceof Node && !alert.contains(target)) alert.replaceChildren();
  };
  element.onsubmit = async (event) => {
    event.preventDefault();
    const { target: form, submitter } = event;
    if (!(form instanceof HTMLFormElement && submitter instanceof HTMLButtonElement)) return;
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) return;
    submitter.disabled = true;
    const { ok, html } = await ask(submitter.dataset.post ?? form.dataset.post ?? "", fields(form));
    submitter.disabled = false;
    const answer = parse(html);
    const outcome = form.querySelector("[data-slot=outcome]") ?? alert;
    const order = answer.querySelector("data")?.dataset;
    if (!ok || (html && !order)) {
      outcome.replaceChildren(answer);
      outcome.scrollIntoView({ block: "nearest" });
      return;
    }
    outcome.replaceChildren();
    form.closest("details")?.removeAttribute("open");
    if (order?.open) tabs.openSession({ dataset: order });
    if (order?.deleted) tabs.closeSession(order.deleted);
    if (form.closest(".setup")) launchpad.useDefaultModel(form);
    fillListNow();
  };
  // A search reads every history, so its result is not refreshed.
  const refresh = () => Promise.all([search.value ? null : fillList(), launchpad.refresh()]);
  return { element, shown: kept(element, refresh) };
}
