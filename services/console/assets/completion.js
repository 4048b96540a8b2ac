// Completes the command or the `@path` that is being typed. The console says what could follow.

import { one, parse } from "./dom.js";

const TYPING_MS = 80;
/** The console decides. This only spares it the texts that have nothing to complete. */
const MAY_COMPLETE = /^\/[^\n]*$|(^|[\s(])@("[^"\n]*|\S*)$/;
const MAX_CHARS = 16_000;

export class Completion {
  #list;
  #text;
  #typing = 0;

  /** @param {HTMLElement} session @param {HTMLTextAreaElement} text @param {(text: string) => void} ask */
  constructor(session, text, ask) {
    this.#list = one(session, ".suggestions", HTMLElement);
    this.#text = text;
    text.addEventListener("input", () => {
      clearTimeout(this.#typing);
      if (text.value.length < MAX_CHARS && MAY_COMPLETE.test(text.value)) this.#typing = setTimeout(() => { ask(text.value); }, TYPING_MS);
      else this.close();
    });
    // The message box keeps the focus, and a phone its keyboard.
    this.#list.onpointerdown = (event) => { event.preventDefault(); };
    this.#list.onclick = ({ target }) => { this.#accept(target instanceof Element ? target.closest("button") : null); };
  }

  /** @param {{text: string, html: string}} answer */
  show({ text, html }) {
    if (text !== this.#text.value) return;
    this.#list.replaceChildren(parse(html));
    this.#list.dataset.text = text;
    this.#choose(this.#list.firstElementChild);
  }

  close() {
    clearTimeout(this.#typing);
    this.#list.replaceChildren();
  }

  /** Says whether the key was for the list. @param {KeyboardEvent} event */
  press({ key, target, shiftKey }) {
    const chosen = this.#list.querySelector("[aria-selected]");
    if (!chosen || target !== this.#text) return false;
    if (key === "ArrowDown") this.#choose(chosen.nextElementSibling ?? this.#list.firstElementChild);
    else if (key === "ArrowUp") this.#choose(chosen.previousElementSibling ?? this.#list.lastElementChild);
    else if (key === "Tab" && !shiftKey) this.#accept(chosen);
    else if (key === "Escape") this.close();
    else return false;
    return true;
  }

  /** @param {Element | null} option */
  #choose(option) {
    for (const each of this.#list.children) each.ariaSelected = each === option ? "true" : null;
    option?.scrollIntoView({ block: "nearest" });
  }

  /** An option holds the whole text, so one that is for an earlier text would drop what was typed since. @param {Element | null} option */
  #accept(option) {
    if (!(option instanceof HTMLButtonElement) || this.#list.dataset.text !== this.#text.value) return;
    this.#text.value = option.value;
    this.close();
    this.#text.dispatchEvent(new Event("input"));
  }
}
