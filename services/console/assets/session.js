// A session's tab. The console says what to draw, and this sends it what the user does.

import { upload } from "./attachments.js";
import { Completion } from "./completion.js";
import { Composer } from "./composer.js";
import { copy, fields, one, parse, slot } from "./dom.js";
import { Edits, isField } from "./edits.js";
import { ask, openSocket } from "./server.js";
import { loadUnsent, shareUnsent } from "./unsent.js";

/** @import {Tab, Tabs} from "./tabs.js" */

/**
 * @typedef {{op: "splice", slot: string, at: number, remove: number, html: string}
 *   | {op: "put", key: string | null, html: string}
 *   | {op: "prepend", html: string, more: boolean}
 *   | {op: "clear" | "unseated"}
 *   | {op: "shown", start: number, end: number}
 *   | {op: "progress", id: string, text: string}
 *   | {op: "status", id: string, html: string}
 *   | {op: "suggest", text: string, html: string}
 *   | {op: "reply", html: string}
 *   | {op: "open", id: string, owner: string}
 *   | {op: "done", id?: string, error: string | null}
 *   | {op: "tool", id: string, name: string, text: string}
 *   | {op: "state", text: string, owner: string, revision: number, busy: boolean, waiting: boolean, closed: boolean, guest: boolean}} Change
 */

const RETRY_MS = 1000;
/** The console says something each second. */
const SILENCE_MS = 10_000;
const NEAR_PIXELS = 60;
/** After buttons have moved, a click was still meant for what was there before. */
const SETTLE_MS = 500;
/** These save or drop what was typed in their form. */
const ENDING_EDITS = ["edit", "remove", "answer"];

export class Session {
  element = copy("session");
  #scroll = one(this.element, ".scroll", HTMLElement);
  #older = one(this.element, ".older", HTMLButtonElement);
  #composer;
  #completion;
  #edits;
  /** @type {WebSocket | undefined} */
  #socket;
  #timer = 0;
  #revision = 0;
  #isBusy = false;
  #follows = true;
  /** The indexes of the history that is shown. A new socket goes on from there. */
  #shown = { shown_start: "0", shown_end: "0" };
  /** @type {Map<string | undefined, boolean>} What the user has opened or closed, by key. */
  #folds = new Map();
  /** Whether the console has drawn the session on this socket, and so takes commands. */
  #isAttached = false;
  /** @type {Set<string>} The ids of the requests on this socket that have had no answer. */
  #unanswered = new Set();
  /** @type {{id: string, revision: number} | undefined} An interrupt that has had no answer. */
  #interrupt;
  #tab;
  #tabs;

  /** @param {Tab} tab @param {Tabs} tabs */
  constructor(tab, tabs) {
    this.#tab = tab;
    this.#tabs = tabs;
    const unsent = loadUnsent(tab);
    const save = () => {
      shareUnsent(tab, unsent);
      tabs.save();
    };
    this.#composer = new Composer(this.element, unsent, save);
    this.#composer.takeFiles(this.element, (why) => { this.#say(why); });
    this.#completion = new Completion(this.element, this.#composer.text, (text) => {
      if (this.#isAttached) this.#socket?.send(JSON.stringify({ do: "complete", text, id: "", revision: this.#revision }));
    });
    const alert = slot(this.element, "alert");
    this.#composer.text.addEventListener("input", () => alert.querySelector(".error")?.remove());
    alert.onclick = ({ target }) => {
      if (target instanceof HTMLElement && "dismiss" in target.dataset) alert.replaceChildren();
    };
    this.#edits = new Edits(this.element, unsent.edits, save);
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
    if (matchMedia("(pointer: fine)").matches) this.#composer.text.focus();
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
    const socket = (this.#socket = openSocket({ id: tab.target, owner: tab.owner, seat: tab.seat, start: String(tab.start === true), ...this.#shown }));
    const lost = one(this.element, "[data-lost]", HTMLElement);
    const retry = () => {
      this.#hangUp();
      lost.hidden = false;
      for (const id of this.#unanswered) this.#edits.settle(id, true);
      if (this.#unanswered.size > 0) this.#say("The connection broke before an answer came. What is shown when it is back is what holds.");
      this.#unanswered.clear();
      this.#isAttached = false;
      // A socket does not say why it was refused.
      void ask("ping");
      this.#timer = setTimeout(() => { this.#connect(); }, RETRY_MS);
    };
    this.#timer = setTimeout(retry, SILENCE_MS);
    socket.onclose = retry;
    socket.onopen = () => {
      // On each socket the console draws all but the history from nothing.
      this.#edits.beforeDrawing();
      for (const each of this.element.querySelectorAll("[data-slot]:not([data-slot=history], [data-slot=alert])")) each.replaceChildren();
      [lost.hidden, tab.start] = [true, false];
      this.#tabs.save();
    };
    socket.onmessage = ({ data }) => {
      clearTimeout(this.#timer);
      this.#timer = setTimeout(retry, SILENCE_MS);
      /** @type {unknown} */
      const changes = JSON.parse(String(data));
      this.#edits.beforeDrawing();
      for (const change of /** @type {Change[]} */ (changes)) this.#apply(change);
      if (this.#isAttached) this.#keepEdits();
      this.#keepEnd();
    };
  }

  #keepEnd() {
    if (this.#follows) this.#scroll.scrollTop = this.#scroll.scrollHeight;
  }

  #keepEdits() {
    for (const text of this.#edits.afterDrawing()) {
      this.#composer.giveBack(text);
      this.#say("What you were editing was taken or removed before you saved it. Your text is in the message box.");
    }
  }

  /** @param {string} text */
  #say(text) {
    slot(this.element, "alert").replaceChildren(Object.assign(copy("notice"), { textContent: text }));
  }

  /** Gives the request's id. @param {Record<string, unknown>} request @param {string} id */
  #send(request, id = crypto.randomUUID()) {
    if (this.#socket?.readyState !== WebSocket.OPEN || this.#unanswered.has(id)) return id;
    this.#unanswered.add(id);
    this.#socket.send(JSON.stringify({ ...request, id, revision: this.#revision }));
    return id;
  }

  /** Sends what is kept until it is acknowledged. */
  #flush() {
    if (!this.#isAttached) return;
    if (this.#interrupt) this.#send({ do: "interrupt" }, this.#interrupt.id);
    this.#composer.flush(({ id, do: how, text, files = [], hasLeft = false }) => this.#send({ do: how, text, files: files.map(upload), is_resent: hasLeft }, id));
  }

  #askToInterrupt() {
    this.#interrupt ??= { id: crypto.randomUUID(), revision: this.#revision };
    if (!this.#isAttached) this.#say("The turn will be interrupted as soon as the connection is back.");
    this.#flush();
  }

  #attached() {
    [this.#isAttached, this.#older.disabled] = [true, false];
    slot(this.element, "alert").querySelector(".notice")?.remove();
    // Input has been taken since, so the turn that runs may not be the one that the user saw.
    if (this.#interrupt && this.#interrupt.revision !== this.#revision) {
      this.#interrupt = undefined;
      if (this.#isBusy) this.#say("The session moved on before your interrupt arrived. Interrupt again if you still want to.");
    }
    this.#flush();
  }

  /** @param {SubmitEvent} event */
  #submit(event) {
    event.preventDefault();
    const form = event.target;
    if (!(form instanceof HTMLFormElement)) return;
    const { do: what = "", ...rest } = fields(form, event.submitter);
    slot(this.element, "alert").replaceChildren();
    if (form === this.#composer.form) {
      this.#follows = true;
      this.#composer.take(what);
      this.#completion.close();
      this.#flush();
    } else if (what === "interrupt") {
      this.#askToInterrupt();
    } else if (what === "cancel") {
      this.#edits.cancel(form);
    } else if (this.#isAttached) {
      const id = this.#send({ do: what, ...rest });
      if (ENDING_EDITS.includes(what)) this.#edits.ending(id, rest.item ?? rest.modal ?? "");
    } else {
      this.#say("That was not done, since the connection is lost.");
    }
  }

  /** @param {KeyboardEvent} event */
  #press(event) {
    const { key, target } = event;
    if (event.isComposing) return;
    if (this.#completion.press(event)) {
      event.preventDefault();
      return;
    }
    if (key === "Escape" && isField(target)) this.#edits.cancel(target.form);
    else if (key === "Escape" && this.#isBusy && !event.repeat) this.#askToInterrupt();
    const isTyped = key === "Enter" && !event.shiftKey && matchMedia("not (pointer: coarse)").matches;
    if (isTyped && target instanceof HTMLTextAreaElement && target.form) {
      event.preventDefault();
      const button = event.altKey && target === this.#composer.text ? "[value=queue]" : ".primary";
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
        parent.closest(".pending")?.animate({ pointerEvents: ["none", "none"] }, SETTLE_MS);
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
        this.#unanswered.clear();
        this.#isAttached = false;
        this.#connect();
        break;
      case "shown":
        this.#shown = { shown_start: String(change.start), shown_end: String(change.end) };
        break;
      case "progress":
      case "status": {
        const ofCalls = history.querySelectorAll(`[data-${change.op}="${CSS.escape(change.id)}"]`);
        [...ofCalls].at(-1)?.replaceChildren(change.op === "status" ? parse(change.html) : change.text);
        break;
      }
      case "suggest":
        this.#completion.show(change);
        break;
      case "reply":
        slot(this.element, "alert").replaceChildren(parse(change.html));
        break;
      case "open":
        this.#tabs.openSession({ dataset: { open: change.id, owner: change.owner, start: "" } });
        break;
      case "done":
        this.#finish(change.id, change.error);
        break;
      case "tool":
        this.#runTool(change);
        break;
      case "state":
        [this.#revision, this.#isBusy, this.#composer.form.hidden] = [change.revision, change.busy, change.closed];
        [this.#tab.title, this.#tab.owner] = [change.text, change.owner];
        one(this.element, "[value=changes]", HTMLElement).hidden = change.guest;
        one(this.#composer.form, "[value=queue]", HTMLElement).hidden = !change.busy;
        one(this.#composer.form, "[value=send]", HTMLElement).textContent = change.busy ? "Steer" : "Send";
        this.#tabs.label(this.#tab, change.waiting ? "waiting" : change.busy ? "busy" : "");
        this.#tabs.save();
        if (!this.#isAttached) this.#attached();
    }
  }

  /** @param {string | undefined} id @param {string | null} error */
  #finish(id, error) {
    this.#older.disabled = false;
    this.#unanswered.delete(id ?? "");
    if (id === this.#interrupt?.id) this.#interrupt = undefined;
    if (error !== null) slot(this.element, "alert").replaceChildren(parse(error));
    this.#composer.settle(id, error !== null);
    this.#edits.settle(id, error !== null);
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
