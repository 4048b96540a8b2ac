// Starts the page.

import { offerNotifications } from "./attention.js";
import { home } from "./home.js";
import * as pages from "./pages.js";
import { adoptToken } from "./server.js";
import { Session } from "./session.js";
import { Tabs } from "./tabs.js";

/** @type {Tabs} */
const tabs = new Tabs((tab) => {
  if (tab.kind === "session") return new Session(tab, tabs);
  return tab.kind === "home" ? home(tabs) : pages[tab.kind](tab);
});

addEventListener("click", ({ target }) => {
  const opener = target instanceof Element ? target.closest("button[data-open]") : null;
  if (opener instanceof HTMLElement) tabs.openSession(opener);
});
// The first click of a double click may have moved another button under the pointer.
addEventListener("click", (event) => {
  if (event.detail < 2 || !(event.target instanceof Element && event.target.closest("button"))) return;
  event.preventDefault();
  event.stopPropagation();
}, { capture: true });
/** Opens the session that a notification's link names. */
function followLink() {
  const id = /^#session=([\da-f-]{36})$/.exec(location.hash)?.[1];
  if (!id) return;
  history.replaceState(null, "", location.pathname);
  tabs.openSession({ dataset: { open: id } });
}

addEventListener("focus", () => { tabs.seen(); });
addEventListener("hashchange", () => {
  followLink();
  void adoptToken().then((isNew) => { if (isNew) location.reload(); });
});
await adoptToken();
tabs.restore();
followLink();
offerNotifications();
