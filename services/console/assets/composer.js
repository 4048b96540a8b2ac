// The message box, and the messages that have left it and are not acknowledged yet.

import { copy, one } from "./dom.js";

/** @import {Message, Unsent} from "./unsent.js" */

export class Composer {
  form;
  text;
  #list;
  #unsent;
  #save;

  /** @param {HTMLElement} session @param {Unsent} unsent @param {() => void} save */
  constructor(session, unsent, save) {
    this.form = one(session, ".composer", HTMLFormElement);
    this.text = one(this.form, "textarea", HTMLTextAreaElement);
    this.#list = one(session, ".outbox", HTMLElement);
    this.#unsent = unsent;
    this.#save = save;
    // What never left is not sent behind the user's back when the session is opened again.
    const stayed = unsent.outbox.filter((it) => !it.hasLeft).map((it) => it.text);
    unsent.outbox = unsent.outbox.filter((it) => it.hasLeft);
    this.text.value = unsent.draft = [...stayed, unsent.draft].filter(Boolean).join("\n");
    this.text.oninput = () => { this.#changed(); };
    this.#draw();
  }

  /** Moves the text to the outbox. @param {string} how */
  take(how) {
    const [text, { failed }] = [this.text.value, this.#unsent];
    if (!text.trim()) return;
    this.#unsent.outbox.push(failed?.text === text ? failed : { id: crypto.randomUUID(), do: how, text });
    delete this.#unsent.failed;
    this.text.value = "";
    this.#changed();
  }

  /** @param {(message: Message) => void} send */
  flush(send) {
    if (this.#unsent.outbox.length === 0) return;
    for (const message of this.#unsent.outbox) message.hasLeft = true;
    this.#save();
    this.#unsent.outbox.forEach(send);
  }

  /** @param {string | undefined} id @param {boolean} hasFailed */
  settle(id, hasFailed) {
    const message = this.#unsent.outbox.find((it) => it.id === id);
    if (!message) return;
    this.#unsent.outbox = this.#unsent.outbox.filter((it) => it !== message);
    if (hasFailed) this.#unsent.failed = message;
    this.giveBack(hasFailed ? message.text : "");
  }

  /** Puts text before what is being typed. @param {string} text */
  giveBack(text) {
    if (text) this.text.value = [text, this.text.value].filter(Boolean).join("\n");
    this.#changed();
  }

  #changed() {
    this.#unsent.draft = this.text.value;
    this.#save();
    this.#draw();
  }

  #draw() {
    const row = (/** @type {Message} */ { text }) => {
      const element = copy("sending");
      one(element, ".clip", HTMLElement).textContent = text;
      return element;
    };
    this.#list.replaceChildren(...this.#unsent.outbox.map(row));
  }
}
