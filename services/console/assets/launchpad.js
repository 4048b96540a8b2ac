// The form for a new session. Its fields depend on the agent and the owner, and what the user has chosen outlives them.

import { fields, parse, slot } from "./dom.js";
import { ask, filler } from "./server.js";

const TYPING_MS = 250;

export class Launchpad {
  #element;
  #fillPreview;
  /** @type {Map<string, {value: string, label: string, checked: boolean}>} By the field's name. */
  #chosen = new Map();
  #loads = 0;
  #typing = 0;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.#element = element;
    this.#fillPreview = filler(() => slot(element, "preview"));
    element.oninput = ({ target }) => {
      if (!(target instanceof HTMLSelectElement || target instanceof HTMLInputElement)) return;
      const isSelect = target instanceof HTMLSelectElement;
      const label = isSelect ? (target.selectedOptions[0]?.text ?? "") : "";
      this.#chosen.set(target.name, { value: target.value, label, checked: !isSelect && target.checked });
      clearTimeout(this.#typing);
      if (target.form && "reloads" in target.dataset) void this.#load(fields(target.form));
      else this.#typing = setTimeout(() => void this.#preview(), TYPING_MS);
    };
  }

  async show() {
    if (!this.#element.querySelector("form")) await this.#load({});
  }

  async #preview() {
    const form = this.#element.querySelector("form");
    if (form?.checkValidity()) await this.#fillPreview("preview", fields(form));
    else if (form) slot(form, "preview").replaceChildren(parse('<p class="fine">Fill in the required fields to see it.</p>'));
  }

  /** @param {Record<string, string>} picked */
  async #load({ manifest = "", owner = "" }) {
    const turn = ++this.#loads;
    const { ok, html } = await ask(`launchpad?${new URLSearchParams({ manifest, owner }).toString()}`);
    if (turn !== this.#loads) return;
    const old = this.#element.querySelector("form");
    if (old && !ok) {
      slot(old, "preview").replaceChildren(parse(html));
      return;
    }
    const [focused, isOpen] = [old?.querySelector(":focus")?.getAttribute("name"), Boolean(old?.querySelector("details[open]"))];
    this.#element.replaceChildren(parse(html));
    this.#element.querySelector("details")?.toggleAttribute("open", isOpen);
    for (const field of this.#element.querySelectorAll("input, select")) {
      if (!(field instanceof HTMLSelectElement || field instanceof HTMLInputElement)) continue;
      this.#restore(field);
      if (field.name === focused) field.focus();
    }
    await this.#preview();
  }

  /** A choice that this owner lacks stays chosen, so that the launch fails and does not run with another. @param {HTMLSelectElement | HTMLInputElement} field */
  #restore(field) {
    const chosen = this.#chosen.get(field.name);
    if (!chosen) return;
    if (field instanceof HTMLInputElement) field.checked = chosen.checked;
    else if (![...field.options].some((it) => it.value === chosen.value)) field.add(new Option(`${chosen.label} (not on this owner)`, chosen.value));
    field.value = chosen.value;
  }
}
