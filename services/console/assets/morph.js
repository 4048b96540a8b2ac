// Updates elements in place, so that what is focused, typed, unfolded or under the pointer stays so.

/** The user's actions set these, and the console's markup does not know of them. */
const OWN_ATTRIBUTES = ["open", "disabled"];

/** Only nodes with the same identity are updated from each other. @param {Node} node */
function identity(node) {
  if (!(node instanceof HTMLElement)) return node.nodeName;
  const key = node instanceof HTMLOptionElement ? node.value : (node.dataset.key ?? node.dataset.slot ?? node.getAttribute("name"));
  return `${node.nodeName} ${node.className} ${key ?? ""}`;
}

/** @param {Node} old @param {Node} fresh @param {(list: Node) => boolean} isHeld */
function update(old, fresh, isHeld) {
  if (!(old instanceof HTMLElement && fresh instanceof HTMLElement)) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (OWN_ATTRIBUTES.includes(name) || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  // A slot is filled from elsewhere.
  if (!("slot" in old.dataset)) morph(old, fresh, isHeld);
}

/**
 * Makes the children of `parent` like those of `fresh`.
 * @param {Node} parent @param {Node} fresh
 * @param {(list: Node) => boolean} isHeld Whether an element's children must neither move, come nor go for now.
 */
export function morph(parent, fresh, isHeld = () => false) {
  const focused = document.activeElement;
  const unused = Map.groupBy(parent.childNodes, identity);
  const wanted = [...fresh.childNodes].map((node) => {
    const old = unused.get(identity(node))?.shift();
    if (old) update(old, node, isHeld);
    return old ?? node;
  });
  if (isHeld(parent)) return;
  for (const node of [...unused.values()].flat()) node.remove();
  let next = parent.firstChild;
  for (const node of wanted) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  // An element that is moved loses the focus.
  if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
}
