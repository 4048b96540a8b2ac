// Text that is typed into a field that the console draws: queued input, or an answer. It stays when
// the field is drawn anew, and is marked until it is saved.

/** @typedef {HTMLTextAreaElement | HTMLInputElement} Field */

/** @param {EventTarget | null} element @returns {element is Field} */
export function isField(element) {
  return (element instanceof HTMLTextAreaElement || element instanceof HTMLInputElement) && "edit" in element.dataset;
}

export class Edits {
  #within;
  #texts;
  #save;
  /** @type {Map<string, {key: string, text: string}>} The requests that would end an edit, by their ids. */
  #ending = new Map();
  /** @type {{key: string | undefined, start: number | null, end: number | null} | undefined} */
  #caret;

  /** @param {HTMLElement} within @param {Record<string, string>} texts @param {() => void} save */
  constructor(within, texts, save) {
    this.#within = within;
    this.#texts = texts;
    this.#save = save;
    within.addEventListener("input", ({ target }) => {
      if (isField(target)) this.#note(target);
    });
  }

  #fields() {
    return [...this.#within.querySelectorAll("[data-edit]")].filter(isField);
  }

  /** @param {Field} field */
  #note(field) {
    const [key, isUnsaved] = [field.dataset.edit ?? "", field.value !== field.defaultValue];
    if (isUnsaved) this.#texts[key] = field.value;
    else Reflect.deleteProperty(this.#texts, key);
    field.form?.classList.toggle("unsaved", isUnsaved);
    this.#save();
  }

  /** @param {HTMLFormElement | null} form */
  cancel(form) {
    for (const field of this.#fields().filter((it) => it.form === form)) {
      field.value = field.defaultValue;
      this.#note(field);
    }
  }

  /** Notes that a request saves or drops what a field holds. @param {string} id @param {string} key */
  ending(id, key) {
    const text = this.#texts[key];
    if (text !== undefined) this.#ending.set(id, { key, text });
  }

  /** @param {string | undefined} id @param {boolean} hasFailed */
  settle(id, hasFailed) {
    const ended = this.#ending.get(id ?? "");
    this.#ending.delete(id ?? "");
    if (!ended || hasFailed || this.#texts[ended.key] !== ended.text) return;
    Reflect.deleteProperty(this.#texts, ended.key);
    this.#save();
  }

  beforeDrawing() {
    const field = document.activeElement;
    if (isField(field) && this.#within.contains(field)) {
      this.#caret = { key: field.dataset.edit, start: field.selectionStart, end: field.selectionEnd };
    }
  }

  /** Gives the texts whose fields are gone. */
  afterDrawing() {
    const [fields, caret] = [this.#fields(), this.#caret];
    this.#caret = undefined;
    for (const field of fields) {
      const text = this.#texts[field.dataset.edit ?? ""];
      if (text !== undefined) {
        field.value = text;
        this.#note(field);
      }
      if (caret && caret.key === field.dataset.edit && field !== document.activeElement) {
        field.focus();
        field.setSelectionRange(caret.start, caret.end);
      }
    }
    const alive = new Set([...fields.map((it) => it.dataset.edit), ...[...this.#ending.values()].map((it) => it.key)]);
    const orphans = Object.entries(this.#texts).filter(([key]) => !alive.has(key));
    for (const [key] of orphans) Reflect.deleteProperty(this.#texts, key);
    return orphans.map(([, text]) => text);
  }
}
