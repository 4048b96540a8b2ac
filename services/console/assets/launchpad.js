// The form for a new session. Its fields depend on the agent and the owner, and what the user has chosen outlives them.

import { fields, parse, slot } from "./dom.js";
import { morph } from "./morph.js";
import { ask, filler } from "./server.js";

const TYPING_MS = 250;

export class Launchpad {
  #element;
  #fillPreview;
  /** @type {Map<string, {value: string, label: string, checked: boolean}>} By the field's name. */
  #chosen = new Map();
  #loads = 0;
  #shown = "";
  #typing = 0;

  /** @param {HTMLElement} element */
  constructor(element) {
    this.#element = element;
    this.#fillPreview = filler(() => slot(element, "preview"));
    element.oninput = ({ target }) => {
      if (!(target instanceof HTMLSelectElement || target instanceof HTMLInputElement) || !target.form) return;
      // What was said of the form as it was holds no longer.
      const outcome = slot(target.form, "outcome");
      if (!outcome.contains(target)) outcome.replaceChildren();
      if (target.form !== this.#form()) return;
      const isSelect = target instanceof HTMLSelectElement;
      const label = isSelect ? (target.selectedOptions[0]?.text ?? "") : "";
      this.#chosen.set(target.name, { value: target.value, label, checked: !isSelect && target.checked });
      clearTimeout(this.#typing);
      if ("reloads" in target.dataset) void this.#load();
      else this.#typing = setTimeout(() => void this.#preview(), TYPING_MS);
    };
  }

  /** The catalog and the machines change while the page is open. A page that is not in use does not ask. */
  async refresh() {
    if (!this.#form() || document.hasFocus()) await this.#load();
  }

  /** @param {HTMLFormElement} setup The form that has just set that model. */
  useDefaultModel(setup) {
    setup.reset();
    this.#chosen.delete("model");
    this.#form()?.reset();
    this.#shown = "";
    void this.#load();
  }

  #form() {
    const form = this.#element.querySelector("form.launchpad");
    return form instanceof HTMLFormElement ? form : null;
  }

  async #preview() {
    const form = this.#form();
    if (!form) return;
    if (!form.checkValidity()) slot(form, "preview").replaceChildren(parse('<p class="fine">Fill in the required fields to see it.</p>'));
    else if (await this.#fillPreview("preview", fields(form))) {
      if (!form.querySelector(".problem")) slot(form, "outcome").replaceChildren();
    }
  }

  async #load() {
    const turn = ++this.#loads;
    const [manifest = "", owner = ""] = ["manifest", "owner"].map((name) => this.#chosen.get(name)?.value);
    const { ok, html } = await ask(`launchpad?${new URLSearchParams({ manifest, owner }).toString()}`);
    if (turn !== this.#loads) return;
    const old = this.#form();
    if (old && !ok) {
      morph(slot(old, "preview"), parse(html));
      return;
    }
    if (html !== this.#shown) {
      morph(this.#element, parse((this.#shown = html)));
      for (const field of this.#form()?.elements ?? []) {
        if (field instanceof HTMLSelectElement || field instanceof HTMLInputElement) this.#restore(field);
      }
    }
    await this.#preview();
  }

  /** A choice that this owner lacks stays chosen, so that the launch fails and does not run with another. @param {HTMLSelectElement | HTMLInputElement} field */
  #restore(field) {
    const chosen = this.#chosen.get(field.name);
    if (!chosen) return;
    if (field instanceof HTMLInputElement) field.checked = chosen.checked;
    else if (![...field.options].some((it) => it.value === chosen.value)) field.add(new Option(`${chosen.label} (not on this owner)`, chosen.value));
    if (field.value !== chosen.value) field.value = chosen.value;
  }
}
