// Finding and making elements. Markup comes only from the console, which has escaped it.

/**
 * @template {Element} T
 * @param {ParentNode} within
 * @param {string} selector
 * @param {new () => T} type
 * @returns {T}
 */
export function one(within, selector, type) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new Error(`the page has no ${selector}`);
  return found;
}

/** @param {ParentNode} within @param {string} name */
export function slot(within, name) {
  return one(within, `[data-slot="${name}"]`, HTMLElement);
}

/** A copy of one of the page's templates. @param {string} id */
export function copy(id) {
  const { content } = one(document, `template#${id}`, HTMLTemplateElement);
  return one(document.importNode(content, true), "*", HTMLElement);
}

/** @param {string} html */
export function parse(html) {
  const template = document.createElement("template");
  template.innerHTML = html;
  return template.content;
}

/** What a form sends, with the button that was pressed. @param {HTMLFormElement} form @param {HTMLElement | null} [button] */
export function fields(form, button) {
  /** @type {Record<string, string>} */
  const all = {};
  for (const [name, value] of new FormData(form, button)) if (typeof value === "string") all[name] = value;
  return all;
}
