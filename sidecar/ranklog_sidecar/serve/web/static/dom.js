// Builds elements. A string always becomes a text node, so nothing that a job logged is ever read as markup.

/**
 * Builds an element, as in `h("a.button", { href }, "Open")`. The properties are optional. Children may be nested in
 * arrays, and those that are falsy are left out, except for 0.
 * @template {Spec} S
 * @param {S} spec
 * @param {...(Child | Properties<Built<S>>)} children
 */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = /** @type {Built<S>} */ (document.createElement(tag));
  element.classList.add(...classes);
  const hasProperties = children[0]?.constructor === Object;
  if (hasProperties) Object.assign(element, children.shift());
  appendAll(element, children);
  return element;
}

/**
 * @param {HTMLElement} element
 * @param {unknown[]} children
 */
function appendAll(element, children) {
  for (const child of children.flat(Infinity)) {
    if (child instanceof Node) element.append(child);
    else if (child || child === 0) element.append(String(child));
  }
}

/**
 * An element that follows its facts: `show(...facts)` gives it the children that `build(...facts)` makes. What has
 * not changed stays, so focus, scrolling and a click half made survive a poll. It is hidden while it is empty.
 * @template {unknown[]} Facts
 * @param {Spec} spec
 * @param {(...facts: Facts) => Child} build
 * @returns {Region<Facts>}
 */
export function region(spec, build) {
  const element = h(spec, { hidden: true });
  /** @type {string | undefined} */
  let shown;

  /** @param {Facts} facts */
  function show(...facts) {
    const wanted = JSON.stringify(facts);
    if (wanted === shown) return;
    shown = wanted;
    const focused = document.activeElement;
    updateChildren(element, h("div", [build(...facts)]));
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    element.hidden = !element.hasChildNodes();
  }

  return Object.assign(element, { show });
}

/**
 * In a region it moves with what it stands for, and is never reused for another.
 * @param {string} identity
 * @param {HTMLElement} element
 */
export function identified(identity, element) {
  element.dataset.identity = identity;
  return element;
}

/** @param {Node | null} node */
const identityOf = (node) => (node instanceof HTMLElement ? node.dataset.identity : undefined);

/** These have no attribute that follows them, so they are copied by themselves. */
const LIVE_PROPERTIES = ["onclick", "onchange", "checked", "indeterminate"];

/**
 * Makes the children of `old` like those of `wanted`, reusing as many as it can.
 * @param {Node} old
 * @param {Node} wanted
 */
function updateChildren(old, wanted) {
  const children = [...wanted.childNodes];
  // It is read first, since moving an option to another menu can change which one is selected.
  const selectedIndex = children.findIndex((child) => child instanceof HTMLOptionElement && child.selected);
  const byIdentity = new Map([...old.childNodes].map((child) => [identityOf(child), child]));

  /**
   * A child with an identity reuses the node that has the same. Any other reuses the node in its place, unless that
   * one has an identity.
   * @param {ChildNode} child
   * @param {ChildNode | null} inItsPlace
   */
  function reusableFor(child, inItsPlace) {
    const identity = identityOf(child);
    if (identity !== undefined) return byIdentity.get(identity);
    return identityOf(inItsPlace) === undefined ? inItsPlace : undefined;
  }

  for (const [n, child] of children.entries()) {
    const inItsPlace = old.childNodes[n] ?? null;
    const reused = reusableFor(child, inItsPlace);
    if (!reused) {
      old.insertBefore(child, inItsPlace);
      continue;
    }
    if (reused !== inItsPlace) old.insertBefore(reused, inItsPlace);
    updateNode(reused, child);
  }
  while (old.childNodes.length > children.length) old.lastChild?.remove();
  if (old instanceof HTMLSelectElement) old.selectedIndex = selectedIndex;
}

/**
 * @param {ChildNode} old
 * @param {ChildNode} wanted
 */
function updateNode(old, wanted) {
  if (old.nodeName !== wanted.nodeName) old.replaceWith(wanted);
  else if (old instanceof Element && wanted instanceof Element) updateElement(old, wanted);
  else if (old.nodeValue !== wanted.nodeValue) old.nodeValue = wanted.nodeValue;
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function updateElement(old, wanted) {
  for (const name of old.getAttributeNames()) {
    // Details that the viewer has opened stay open.
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  }
  for (const { name, value } of wanted.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  for (const name of LIVE_PROPERTIES) {
    if (name in old) Reflect.set(old, name, Reflect.get(wanted, name));
  }
  updateChildren(old, wanted);
}

/**
 * Gives a function that shows one element for each name, keeping those that are there already.
 * @template {Disposing} E
 * @param {HTMLElement} container
 * @param {(name: string) => E} make
 */
export function keyed(container, make) {
  /** @type {Map<string, E>} */
  let elements = new Map();
  /** @param {string[]} names */
  function show(names) {
    const next = new Map(names.map((name) => [name, elements.get(name) ?? make(name)]));
    for (const [name, element] of elements) {
      if (next.has(name)) continue;
      element.dispose?.();
      element.remove();
    }
    const inOrder = [...next.values()];
    for (const [n, element] of inOrder.entries()) {
      // Moving an element would stop its clip, so one that is in its place is left alone.
      const inItsPlace = container.children[n] ?? null;
      if (inItsPlace !== element) container.insertBefore(element, inItsPlace);
    }
    elements = next;
    return inOrder;
  }
  return show;
}
