// A session's tab. The console says what to draw, and this sends it what the user does.

import { copy, fields, one, parse, slot } from "./dom.js";
import { ask, openSocket } from "./server.js";

/** @import {Tab, Tabs} from "./tabs.js" */

/**
 * @typedef {{op: "splice", slot: string, at: number, remove: number, html: string}
 *   | {op: "put", key: string | null, html: string}
 *   | {op: "prepend", html: string, more: boolean}
 *   | {op: "clear" | "unseated"}
 *   | {op: "progress", id: string, text: string}
 *   | {op: "done", id?: string, error: string | null}
 *   | {op: "tool", id: string, name: string, text: string}
 *   | {op: "state", text: string, owner: string, revision: number, busy: boolean, waiting: boolean, closed: boolean}} Change
 */

const RETRY_MS = 1000;
/** The console says something each second. */
const SILENCE_MS = 10_000;
const NEAR_PIXELS = 60;

export class Session {
  element = copy("session");
  #scroll = one(this.element, ".scroll", HTMLElement);
  #older = one(this.element, ".older", HTMLButtonElement);
  #composer = one(this.element, ".composer", HTMLFormElement);
  #text = one(this.#composer, "textarea", HTMLTextAreaElement);
  /** @type {WebSocket | undefined} */
  #socket;
  #timer = 0;
  #revision = 0;
  #isBusy = false;
  #follows = true;
  /** @type {Map<string | undefined, boolean>} What the user has opened or closed, by key. */
  #folds = new Map();
  /** @type {{id: string, do: string, text: string} | undefined} The message that has had no answer. */
  #unsure;
  #tab;
  #tabs;

  /** @param {Tab} tab @param {Tabs} tabs */
  constructor(tab, tabs) {
    this.#tab = tab;
    this.#tabs = tabs;
    this.#text.value = tab.draft ?? "";
    this.#text.oninput = () => { this.#keepDraft(); };
    this.element.onsubmit = (event) => { this.#submit(event); };
    this.element.onkeydown = (event) => { this.#press(event); };
    this.#scroll.onclick = ({ target }) => {
      const fold = target instanceof Element ? target.closest("summary")?.parentElement : null;
      if (fold instanceof HTMLDetailsElement) this.#folds.set(fold.dataset.key, !fold.open);
    };
    this.#older.onclick = () => {
      this.#older.disabled = true;
      this.#send({ do: "older" });
    };
    this.#scroll.onscroll = () => {
      const { scrollHeight, scrollTop, clientHeight } = this.#scroll;
      this.#follows = scrollHeight - scrollTop - clientHeight < NEAR_PIXELS;
      if (scrollTop < NEAR_PIXELS && !this.#older.hidden) this.#older.click();
    };
    new ResizeObserver(() => { this.#keepEnd(); }).observe(this.#scroll);
    const aside = one(this.element, "[data-aside]", HTMLElement);
    aside.onclick = () => (aside.ariaExpanded = String(this.element.classList.toggle("aside")));
    this.#connect();
  }

  shown() {
    if (matchMedia("(pointer: fine)").matches) this.#text.focus();
  }

  closed() {
    this.#send({ do: "detach" });
    this.#hangUp();
  }

  #hangUp() {
    clearTimeout(this.#timer);
    if (this.#socket) Object.assign(this.#socket, { onclose: null, onmessage: null }).close();
  }

  #connect() {
    const tab = this.#tab;
    tab.seat ??= crypto.randomUUID();
    const socket = (this.#socket = openSocket({ id: tab.target, owner: tab.owner, seat: tab.seat, start: String(tab.start === true) }));
    const lost = one(this.element, "[data-lost]", HTMLElement);
    const retry = () => {
      this.#hangUp();
      lost.hidden = false;
      // A socket does not say why it was refused.
      void ask("ping");
      this.#timer = setTimeout(() => { this.#connect(); }, RETRY_MS);
    };
    this.#timer = setTimeout(retry, SILENCE_MS);
    socket.onclose = retry;
    socket.onopen = () => {
      // The console draws from nothing on each socket.
      for (const each of this.element.querySelectorAll("[data-slot]:not([data-slot=history])")) each.replaceChildren();
      [lost.hidden, tab.start] = [true, false];
      this.#tabs.save();
    };
    socket.onmessage = ({ data }) => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(retry, SILENCE_MS);
      /** @type {unknown} */
      const changes = JSON.parse(String(data));
      for (const change of /** @type {Change[]} */ (changes)) this.#apply(change);
      this.#keepEnd();
    };
  }

  #keepEnd() {
    if (this.#follows) this.#scroll.scrollTop = this.#scroll.scrollHeight;
  }

  #keepDraft() {
    this.#tab.draft = this.#text.value;
    this.#tabs.save();
  }

  /** @param {Record<string, unknown>} request */
  #send(request) {
    if (this.#socket?.readyState !== WebSocket.OPEN) return;
    this.#socket.send(JSON.stringify({ id: crypto.randomUUID(), revision: this.#revision, ...request }));
  }

  /** @param {SubmitEvent} event */
  #submit(event) {
    event.preventDefault();
    if (!(event.target instanceof HTMLFormElement)) return;
    const { do: what = "", ...rest } = fields(event.target, event.submitter);
    slot(this.element, "alert").replaceChildren();
    if (event.target !== this.#composer) {
      this.#send({ do: what, ...rest });
    } else if (this.#text.value.trim()) {
      // Under the same id, a second try cannot queue it twice.
      if (this.#unsure?.text !== this.#text.value) this.#unsure = { id: crypto.randomUUID(), do: what, text: this.#text.value };
      this.#follows = true;
      this.#send(this.#unsure);
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { key, target } = event;
    if (event.isComposing) return;
    if (key === "Escape" && this.#isBusy) this.#send({ do: "interrupt" });
    const isTyped = key === "Enter" && !event.shiftKey && matchMedia("not (pointer: coarse)").matches;
    if (isTyped && target instanceof HTMLTextAreaElement && target.form) {
      event.preventDefault();
      const button = event.altKey && target === this.#text ? "[value=queue]" : ".primary";
      target.form.requestSubmit(one(target.form, button, HTMLButtonElement));
    }
  }

  /**
   * Replaces elements. Folds stay as the user left them, and a switch keeps the focus.
   * @param {Element[]} old @param {string} html @param {(fresh: DocumentFragment) => void} place
   */
  #replace(old, html, place) {
    const fresh = parse(html);
    for (const it of fresh.querySelectorAll("details")) it.open = this.#folds.get(it.dataset.key) ?? it.open;
    const focused = old.map((it) => it.querySelector(":focus")).find(Boolean);
    const label = focused?.getAttribute("aria-label");
    const like = label ? fresh.querySelector(`[role=switch][aria-label="${CSS.escape(label)}"]`) : null;
    place(fresh);
    for (const it of old) it.remove();
    if (like instanceof HTMLElement) like.focus();
    else if (focused) this.shown();
  }

  /** @param {Change} change */
  #apply(change) {
    const history = slot(this.element, "history");
    switch (change.op) {
      case "splice": {
        const parent = slot(this.element, change.slot);
        const rest = [...parent.children].slice(change.at);
        this.#replace(rest.slice(0, change.remove), change.html, (fresh) => parent.insertBefore(fresh, rest[0] ?? null));
        break;
      }
      case "put": {
        const old = change.key === null ? null : history.querySelector(`:scope > [data-key="${CSS.escape(change.key)}"]`);
        this.#replace(old ? [old] : [], change.html, (fresh) => history.insertBefore(fresh, old));
        break;
      }
      case "prepend": {
        const below = this.#scroll.scrollHeight - this.#scroll.scrollTop;
        history.prepend(parse(change.html));
        this.#older.hidden = !change.more;
        this.#scroll.scrollTop = this.#scroll.scrollHeight - below;
        break;
      }
      case "clear":
        history.replaceChildren();
        [this.#follows, this.#older.disabled] = [true, false];
        break;
      case "unseated":
        // A copy of this page has the same attachment token.
        this.#hangUp();
        delete this.#tab.seat;
        this.#connect();
        break;
      case "progress":
        [...history.querySelectorAll(`[data-progress="${CSS.escape(change.id)}"]`)].at(-1)?.replaceChildren(change.text);
        break;
      case "done":
        this.#finish(change.id, change.error);
        break;
      case "tool":
        this.#runTool(change);
        break;
      case "state":
        [this.#revision, this.#isBusy, this.#composer.hidden] = [change.revision, change.busy, change.closed];
        [this.#tab.title, this.#tab.owner] = [change.text, change.owner];
        one(this.#composer, "[value=queue]", HTMLElement).hidden = !change.busy;
        one(this.#composer, "[value=send]", HTMLElement).textContent = change.busy ? "Steer" : "Send";
        this.#tabs.label(this.#tab, change.waiting ? "waiting" : change.busy ? "busy" : "");
        this.#tabs.save();
    }
  }

  /** @param {string | undefined} id @param {string | null} error */
  #finish(id, error) {
    this.#older.disabled = false;
    if (error !== null) {
      slot(this.element, "alert").replaceChildren(parse(error));
    } else if (this.#unsure && id === this.#unsure.id) {
      // What was typed since stays.
      if (this.#text.value.startsWith(this.#unsure.text)) this.#text.value = this.#text.value.slice(this.#unsure.text.length);
      this.#unsure = undefined;
      this.#keepDraft();
    }
  }

  /** @param {{id: string, name: string, text: string}} call */
  #runTool({ id, name, text }) {
    try {
      /** @type {unknown} */
      const input = JSON.parse(text || "{}");
      const result = this.#tabs.runTool(name, { .../** @type {object} */ (input) }, this.#tab);
      this.#send({ do: "tool-result", call: id, text: JSON.stringify(result), failed: false });
    } catch (error) {
      this.#send({ do: "tool-result", call: id, text: String(error), failed: true });
    }
  }
}
