// Calls the user back to a session that is out of sight: in the page's title, and with a notification.

import { one } from "./dom.js";

const canNotify = "Notification" in globalThis;

/** Shows a button that asks for the permission, until the user has decided. */
export function offerNotifications() {
  const button = one(document, "#notify", HTMLButtonElement);
  const update = () => { button.hidden = !canNotify || Notification.permission !== "default"; };
  button.onclick = () => void Notification.requestPermission().then(update);
  update();
}

/** It has nothing of the conversation. @param {string} session @param {string} what @param {() => void} show */
export function notify(session, what, show) {
  if (!canNotify || Notification.permission !== "granted") return;
  try {
    const notification = new Notification(`Session ${session.slice(0, 8)} ${what}`, { tag: session, icon: "icon.svg" });
    notification.onclick = () => {
      focus();
      show();
      notification.close();
    };
  } catch (error) {
    // A phone's browser may allow notifications only from a service worker.
    if (!(error instanceof TypeError)) throw error;
  }
}
