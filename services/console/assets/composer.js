// The message box, and the messages that have left it and are not acknowledged yet.

import { chip, discard, keep } from "./attachments.js";
import { copy, one } from "./dom.js";

/** @import {Attachment, Message, Unsent} from "./unsent.js" */

export class Composer {
  form;
  text;
  #list;
  #chips;
  #unsent;
  #save;

  /** @param {HTMLElement} session @param {Unsent} unsent @param {() => void} save */
  constructor(session, unsent, save) {
    this.form = one(session, ".composer", HTMLFormElement);
    this.text = one(this.form, "textarea", HTMLTextAreaElement);
    this.#list = one(session, ".outbox", HTMLElement);
    this.#unsent = unsent;
    this.#chips = one(session, ".attachments", HTMLElement);
    this.#save = save;
    // What never left is not sent behind the user's back when the session is opened again.
    const stayed = unsent.outbox.filter((it) => !it.hasLeft);
    unsent.outbox = unsent.outbox.filter((it) => it.hasLeft);
    this.text.value = unsent.draft = [...stayed.map((it) => it.text), unsent.draft].filter(Boolean).join("\n");
    this.#setFiles([...stayed, unsent].flatMap((it) => it.files ?? []));
    this.text.oninput = () => { this.#changed(); };
    this.#draw();
  }

  /** Lets files be picked, pasted or dropped. @param {HTMLElement} session @param {(why: string) => void} refuse */
  takeFiles(session, refuse) {
    const add = async (/** @type {File[]} */ files) => {
      for (const file of files) {
        try {
          const kept = await keep(file, this.#unsent.files ?? []);
          this.#setFiles([...(this.#unsent.files ?? []), kept]);
          this.#changed();
        } catch (error) {
          refuse(`${file.name} was not attached. ${error instanceof Error ? error.message : ""}`);
        }
      }
    };
    const picker = one(this.form, "[type=file]", HTMLInputElement);
    one(this.form, "[data-attach]", HTMLElement).onclick = () => { picker.click(); };
    picker.onchange = () => {
      void add([...(picker.files ?? [])]);
      picker.value = "";
    };
    // A spreadsheet puts a picture of its cells beside their text.
    this.text.onpaste = ({ clipboardData }) => {
      if (clipboardData && !clipboardData.getData("text/plain")) void add([...clipboardData.files]);
    };
    session.ondragover = session.ondrop = (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      if (event.type === "drop") void add([...event.dataTransfer.files]);
    };
  }

  /** @param {Attachment[]} files */
  #setFiles(files) {
    this.#unsent.files = files;
    this.text.required = files.length === 0;
    this.#chips.replaceChildren(...files.map((file) => chip(file, () => {
      discard(file);
      this.#setFiles(files.filter((it) => it !== file));
      this.#changed();
    })));
  }

  /** Moves the text and its files to the outbox. @param {string} how */
  take(how) {
    const [text, { failed, files = [] }] = [this.text.value, this.#unsent];
    if (!text.trim() && files.length === 0) return;
    const isRetry = failed?.text === text && JSON.stringify(failed.files ?? []) === JSON.stringify(files);
    this.#unsent.outbox.push(isRetry ? { ...failed, hasLeft: false } : { id: crypto.randomUUID(), do: how, text, files });
    delete this.#unsent.failed;
    this.text.value = "";
    this.#setFiles([]);
    this.#changed();
  }

  /** @param {(message: Message) => void} send It gets each message as it was before this. */
  flush(send) {
    const messages = structuredClone(this.#unsent.outbox);
    if (messages.length === 0) return;
    for (const message of this.#unsent.outbox) message.hasLeft = true;
    this.#save();
    messages.forEach(send);
  }

  /** @param {string | undefined} id @param {boolean} hasFailed */
  settle(id, hasFailed) {
    const message = this.#unsent.outbox.find((it) => it.id === id);
    if (!message) return;
    this.#unsent.outbox = this.#unsent.outbox.filter((it) => it !== message);
    if (hasFailed) {
      this.#unsent.failed = message;
      this.#setFiles([message, this.#unsent].flatMap((it) => it.files ?? []));
    } else {
      message.files?.forEach(discard);
    }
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
