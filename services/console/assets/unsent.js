// What the user has typed for a session, and its owner does not have yet. It outlives a reload and a closed tab.

/** @import {Tab} from "./tabs.js" */

/**
 * @typedef {object} Attachment A file, whose content `attachments.js` keeps under its id.
 * @property {string} id
 * @property {string} name
 * @property {number} bytes
 *
 * @typedef {object} Message
 * @property {string} id Its command id, under which a second try cannot queue it twice.
 * @property {string} do
 * @property {string} text
 * @property {Attachment[]} [files]
 * @property {boolean} [hasLeft] It was written to a socket, and so may have arrived.
 *
 * @typedef {object} Unsent
 * @property {string} draft
 * @property {Attachment[]} [files] Those of the draft.
 * @property {Message[]} outbox
 * @property {Record<string, string>} edits Of queued input and of answers, by the id of the item or the question.
 * @property {Message} [failed] The last one that came back to the draft.
 */

const key = (/** @type {Tab} */ tab) => `outrigger-unsent:${tab.target}`;

/** A page's own copy wins over the one that all pages share. @param {Tab} tab @returns {Unsent} */
export function loadUnsent(tab) {
  /** @type {unknown} */
  const shared = JSON.parse(localStorage.getItem(key(tab)) ?? '{"draft": "", "outbox": [], "edits": {}}');
  return (tab.unsent ??= /** @type {Unsent} */ (shared));
}

/** @param {Tab} tab @param {Unsent} unsent */
export function shareUnsent(tab, unsent) {
  const isEmpty = !unsent.draft && !unsent.files?.length && unsent.outbox.length === 0 && Object.keys(unsent.edits).length === 0;
  if (isEmpty) localStorage.removeItem(key(tab));
  else localStorage.setItem(key(tab), JSON.stringify(unsent));
}
