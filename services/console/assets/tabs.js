// The page's tabs. They outlive a reload, and the `workspace-gui` tools act on them.

import { notify } from "./attention.js";
import { copy, one } from "./dom.js";

/**
 * @typedef {object} Tab What is kept across a reload.
 * @property {string} id
 * @property {"home" | "machines" | "session" | "entity" | "url"} kind
 * @property {string} title
 * @property {string} target A session's id, an entity's name or a URL.
 * @property {string} owner A machine's id.
 * @property {string} [seat] A session's attachment token.
 * @property {import("./unsent.js").Unsent} [unsent]
 * @property {boolean} [start]
 *
 * @typedef {object} View
 * @property {HTMLElement} element
 * @property {() => void} [shown]
 * @property {() => void} [closed]
 */

const KEY = "outrigger-tabs";
const MOST = 64;

export class Tabs {
  /** @type {Map<string, {tab: Tab, view: View, handle: HTMLElement}>} */
  #open = new Map();
  #active = "home";
  #view;

  /** @param {(tab: Tab) => View} view */
  constructor(view) {
    this.#view = view;
  }

  restore() {
    /** @type {unknown} */
    const stored = JSON.parse(sessionStorage.getItem(KEY) ?? "{}");
    const { tabs = [], active = "home" } = /** @type {{tabs?: Tab[], active?: string}} */ (stored);
    this.add({ id: "home", kind: "home", title: "Home", target: "", owner: "" });
    this.add({ id: "machines", kind: "machines", title: "Machines", target: "", owner: "" });
    for (const tab of tabs) this.add(tab);
    this.#select(active);
    history.replaceState(this.#active, "");
    addEventListener("popstate", ({ state }) => {
      if (typeof state === "string") this.#select(state);
    });
  }

  /** Shows the session that an element of the console's names. @param {{dataset: DOMStringMap}} opener */
  openSession({ dataset }) {
    const [target, owner] = [dataset.open ?? "", dataset.owner ?? ""];
    this.show(this.add({ id: crypto.randomUUID(), kind: "session", title: "Session", target, owner, start: "start" in dataset }));
  }

  /** @param {string} session */
  closeSession(session) {
    for (const tab of this.list().filter((it) => it.kind === "session" && it.target === session)) this.close(tab.id);
  }

  save() {
    sessionStorage.setItem(KEY, JSON.stringify({ tabs: this.list(), active: this.#active }));
  }

  list() {
    return [...this.#open.values()].map(({ tab }) => tab);
  }

  /** Gives the id of the tab, which may have been open already. @param {Tab} tab */
  add(tab) {
    const same = this.list().find((it) => it.kind === tab.kind && it.target === tab.target);
    if (same) return same.id;
    const [view, handle] = [this.#view(tab), copy("tab")];
    view.element.hidden = true;
    one(handle, ".name", HTMLElement).onclick = () => { this.show(tab.id); };
    const close = one(handle, ".close", HTMLElement);
    close.onclick = () => this.close(tab.id);
    if (!tab.target) close.remove();
    one(document, tab.target ? "#opened" : "#pinned", HTMLElement).append(handle);
    one(document, "main", HTMLElement).append(view.element);
    this.#open.set(tab.id, { tab, view, handle });
    this.label(tab, "");
    return tab.id;
  }

  /** A session that finishes out of sight stays marked until it is seen. @param {Tab} tab @param {"" | "busy" | "waiting"} mark */
  label(tab, mark) {
    const handle = this.#open.get(tab.id)?.handle;
    if (!handle) return;
    one(handle, ".name", HTMLElement).textContent = tab.title;
    const [before, isSeen] = [handle.dataset.mark ?? "", tab.id === this.#active && document.hasFocus()];
    const now = mark === "" && before !== "" && !isSeen ? "finished" : mark;
    if (!isSeen && now !== before && (now === "waiting" || now === "finished")) {
      notify(tab.target, now === "waiting" ? "waits for you" : "has finished", () => { this.show(tab.id); });
    }
    handle.dataset.mark = now;
    this.#retitle();
  }

  #retitle() {
    const has = (/** @type {string} */ mark) => document.querySelector(`[data-mark=${mark}]`) !== null;
    document.title = `${has("waiting") ? "● " : has("finished") ? "✓ " : ""}Outrigger`;
  }

  /** Notes that the user sees the tab that is shown. */
  seen() {
    const handle = this.#open.get(this.#active)?.handle;
    if (handle?.dataset.mark === "finished") handle.dataset.mark = "";
    this.#retitle();
  }

  /** The browser's Back button returns to the tab that was shown before. @param {string} id */
  show(id) {
    this.#select(id);
    if (history.state !== this.#active) history.pushState(this.#active, "");
  }

  /** @param {string} id */
  #select(id) {
    this.#active = this.#open.has(id) ? id : "home";
    for (const { tab, view, handle } of this.#open.values()) {
      view.element.hidden = tab.id !== this.#active;
      one(handle, ".name", HTMLElement).ariaCurrent = view.element.hidden ? null : "page";
    }
    const active = this.#open.get(this.#active);
    active?.handle.scrollIntoView({ block: "nearest", inline: "nearest" });
    active?.view.shown?.();
    this.seen();
    this.save();
  }

  /** Says whether there was such a tab that can be closed. @param {string} id */
  close(id) {
    const open = this.#open.get(id);
    if (!open?.tab.target) return false;
    open.view.closed?.();
    open.view.element.remove();
    open.handle.remove();
    this.#open.delete(id);
    this.show(this.#active);
    return true;
  }

  /**
   * Runs a `workspace-gui` tool, and throws what the model should be told.
   * @param {string} name @param {Record<string, unknown>} input @param {Tab} caller
   */
  runTool(name, { entity, url, tab_id }, caller) {
    if (name === "workspace_list") return [{ workspace_id: "console", name: "Outrigger console", tabs: this.#open.size }];
    if (name === "tab_list") {
      return this.list().map(({ id, kind, title, target }) => ({ tab_id: id, kind, title, target, active: id === this.#active }));
    }
    if (name === "tab_close") {
      if (tab_id === caller.id) throw new Error("That tab shows this session, and only the user closes it.");
      if (typeof tab_id !== "string" || !this.close(tab_id)) throw new Error("No tab that can be closed has that `tab_id`.");
      return { closed: tab_id };
    }
    if (this.#open.size >= MOST) throw new Error("64 tabs are open. Close one first.");
    const link = typeof url === "string" && URL.canParse(url) ? new URL(url) : null;
    const base = { id: crypto.randomUUID(), owner: caller.owner };
    let id;
    if (link && ["http:", "https:"].includes(link.protocol) && entity === undefined) {
      id = this.add({ ...base, kind: "url", title: link.host, target: link.href });
    } else if (typeof entity === "string" && entity && url === undefined) {
      id = this.add({ ...base, kind: "entity", title: entity, target: entity });
    } else {
      throw new Error("Give either `entity`, or a `url` that starts with http:// or https://.");
    }
    this.show(id);
    return { tab_id: id };
  }
}
