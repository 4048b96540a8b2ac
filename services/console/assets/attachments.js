// The files that go with a message. Their contents are kept apart from the draft, which is saved at each key.

import { copy, one } from "./dom.js";

/** @import {Attachment} from "./unsent.js" */

/** A message may have 1 MiB, and this leaves some of that to its text. */
const TOTAL_BYTES = 960 << 10;
const LEAST_PICTURE_BYTES = 24 << 10;
/** No provider refuses a picture of this width and height. */
const MAX_SIDE = 2000;
const PICTURES = ["image/gif", "image/jpeg", "image/png", "image/webp"];

const key = (/** @type {Attachment} */ { id }) => `outrigger-file:${id}`;

/** Makes a JPEG of a picture that is too large, or of a kind that models do not take. @param {File} file @param {number} bytes */
async function fitted(file, bytes) {
  const picture = await createImageBitmap(file);
  let scale = Math.min(1, MAX_SIDE / Math.max(picture.width, picture.height));
  if (scale === 1 && file.size <= bytes && PICTURES.includes(file.type)) return file;
  for (; ; scale *= 0.75) {
    const canvas = new OffscreenCanvas(Math.ceil(picture.width * scale), Math.ceil(picture.height * scale));
    const context = canvas.getContext("2d");
    if (!context) throw new Error("This browser cannot scale it down.");
    // A JPEG has no transparency.
    context.fillStyle = "white";
    context.fillRect(0, 0, canvas.width, canvas.height);
    context.drawImage(picture, 0, 0, canvas.width, canvas.height);
    const jpeg = await canvas.convertToBlob({ type: "image/jpeg", quality: 0.85 });
    if (jpeg.size <= bytes) return jpeg;
  }
}

/** @param {Blob} blob @returns {Promise<string>} */
function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => { resolve(typeof reader.result === "string" ? reader.result : ""); };
    reader.onerror = () => { reject(new Error("It cannot be read.")); };
    reader.readAsDataURL(blob);
  });
}

/** Keeps a file, or throws why it cannot be attached beside the others. @param {File} file @param {Attachment[]} others */
export async function keep(file, others) {
  const room = others.reduce((left, { bytes }) => left - bytes, TOTAL_BYTES);
  const isPicture = file.type.startsWith("image/") && file.type !== "image/svg+xml";
  if (room < (isPicture ? 2 * LEAST_PICTURE_BYTES : file.size)) throw new Error("A message may have 1 MiB with its files.");
  // Half of the room is left for the pictures that may follow.
  const content = isPicture ? await fitted(file, room / 2) : file;
  const attachment = { id: crypto.randomUUID(), name: file.name, bytes: content.size };
  localStorage.setItem(key(attachment), await dataUrl(content));
  return attachment;
}

/** @param {Attachment} attachment */
export function discard(attachment) {
  localStorage.removeItem(key(attachment));
}

/** The file as the console takes it. One that is gone is refused there. @param {Attachment} attachment */
export function upload(attachment) {
  const url = localStorage.getItem(key(attachment)) ?? "gone!";
  return { name: attachment.name, base64: url.slice(url.lastIndexOf(",") + 1) };
}

/** @param {Attachment} attachment @param {() => void} remove */
export function chip(attachment, remove) {
  const element = copy("attachment");
  const url = localStorage.getItem(key(attachment)) ?? "";
  if (PICTURES.some((type) => url.startsWith(`data:${type};`))) Object.assign(one(element, "img", HTMLImageElement), { src: url, hidden: false });
  one(element, ".clip", HTMLElement).textContent = attachment.name;
  one(element, "button", HTMLElement).onclick = remove;
  return element;
}
