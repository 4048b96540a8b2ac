// Calls to the console, with its token.

import { one, parse } from "./dom.js";
import { morph } from "./morph.js";

const KEY = "outrigger-token";
const LOST = '<p class="notice" role="status">The console cannot be reached.</p>';

/**
 * Takes the token out of the link, so that it is in neither the address bar nor the history. It is
 * kept only if the console accepts it, so that an old link does no harm. Says whether it is new.
 */
export async function adoptToken() {
  const given = /^#token=(\w+)$/.exec(location.hash)?.[1];
  if (!given) return false;
  history.replaceState(null, "", location.pathname);
  const accepts = () => fetch("ping", { headers: { authorization: `Bearer ${given}` } }).then(({ ok }) => ok, () => false);
  const isNew = given !== token() && (localStorage.getItem(KEY) === null || (await accepts()));
  if (isNew) localStorage.setItem(KEY, given);
  return isNew;
}

function token() {
  return localStorage.getItem(KEY) ?? "none";
}

/**
 * A GET, or with a form a POST. The answer is markup, also if it failed.
 * @param {string} path
 * @param {Record<string, string>} [form]
 * @returns {Promise<{ok: boolean, html: string}>}
 */
export async function ask(path, form) {
  const posting = form ? { method: "POST", body: new URLSearchParams(form) } : {};
  try {
    const response = await fetch(path, { headers: { authorization: `Bearer ${token()}` }, ...posting });
    const isLocked = response.status === 401;
    document.body.classList.toggle("locked", isLocked);
    one(document, "#locked", HTMLElement).hidden = !isLocked;
    // Any other answer is a proxy's or a library's, and is not our markup.
    const isOurs = (response.ok || response.status === 422) && response.headers.get("content-type")?.startsWith("text/html");
    if (isOurs) return { ok: response.ok, html: await response.text() };
  } catch (error) {
    if (!(error instanceof TypeError)) throw error;
  }
  return { ok: false, html: LOST };
}

/** @param {Record<string, string>} query */
export function openSocket(query) {
  const url = new URL(`session?${new URLSearchParams(query).toString()}`, location.href);
  url.protocol = url.protocol.replace("http", "ws");
  return new WebSocket(url, ["outrigger", token()]);
}

/**
 * Gives a function that fills an element with an answer, unless a later one has been asked for. It
 * says whether that answer is another than the one before.
 * @param {() => HTMLElement} element
 * @param {(list: Node) => boolean} [isHeld] As for `morph`.
 * @returns {(path: string, form?: Record<string, string>) => Promise<boolean>}
 */
export function filler(element, isHeld) {
  let [asked, shown] = [0, ""];
  return async (path, form) => {
    const turn = ++asked;
    const { html } = await ask(path, form);
    if (turn !== asked) return false;
    morph(element(), parse(html), isHeld);
    const isNew = html !== shown;
    shown = html;
    return isNew;
  };
}
