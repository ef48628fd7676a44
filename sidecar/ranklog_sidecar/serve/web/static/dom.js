// Builds elements. A string always becomes a text node, so nothing that a job logged is ever read as markup.

/**
 * @template {Spec} S
 * @param {S} spec
 * @param {...(Child | Properties<Built<S>>)} children
 */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = /** @type {Built<S>} */ (document.createElement(tag));
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  for (const child of present(children)) element.append(child);
  return element;
}

/** @param {unknown[]} children */
const present = (children) =>
  /** @type {(Node | string)[]} */ (children.flat(Infinity).filter((child) => child || child === 0));

/**
 * An element that follows its facts. What has not changed stays, so focus, scrolling and a click half made survive
 * a poll.
 * @type {<Facts extends unknown[]>(spec: Spec, build: (...facts: Facts) => Child) => Region<Facts>}
 */
export function region(spec, build) {
  const element = /** @type {Region<Parameters<typeof build>>} */ (h(spec, { hidden: true }));
  /** @type {string} */
  let shown;
  element.show = (...facts) => {
    if (shown === (shown = JSON.stringify(facts))) return;
    const focused = document.activeElement;
    updateChildren(element, h("div", [build(...facts)]));
    if (focused instanceof HTMLElement && focused !== document.activeElement) focused.focus({ preventScroll: true });
    element.hidden = !element.hasChildNodes();
  };
  return element;
}

/**
 * In a region it moves with what it stands for, and is never reused for another.
 * @param {string} identity
 * @param {HTMLElement} element
 */
export const identified = (identity, element) => ((element.dataset.identity = identity), element);

/** @param {Node | null} node */
const identityOf = (node) => (node instanceof HTMLElement ? node.dataset.identity : undefined);

const LIVE_PROPERTIES = ["onclick", "onchange", "checked", "indeterminate"];

/**
 * @param {Node} old
 * @param {Node} wanted
 */
function updateChildren(old, wanted) {
  const children = [...wanted.childNodes];
  const selected = children.map((child) => /** @type {HTMLOptionElement} */ (child).selected);
  const known = new Map([...old.childNodes].map((child) => [identityOf(child), child]));
  children.forEach((child, n) => {
    const there = old.childNodes[n] ?? null;
    const identity = identityOf(child);
    const had = identity === undefined ? identityOf(there) === undefined && there : known.get(identity);
    if (had && had !== there) old.insertBefore(had, there);
    if (!had) old.insertBefore(child, there);
    else if (had.nodeName !== child.nodeName) had.replaceWith(child);
    else if (had instanceof Element) updateElement(had, /** @type {Element} */ (child));
    else if (had.nodeValue !== child.nodeValue) had.nodeValue = child.nodeValue;
  });
  while (old.childNodes.length > children.length) old.lastChild?.remove();
  if (old instanceof HTMLSelectElement) old.selectedIndex = selected.indexOf(true);
}

/**
 * @param {Element} old
 * @param {Element} wanted
 */
function updateElement(old, wanted) {
  for (const name of old.getAttributeNames())
    if (!wanted.hasAttribute(name) && name !== "open") old.removeAttribute(name);
  for (const { name, value } of wanted.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  for (const name of LIVE_PROPERTIES) if (name in old) Reflect.set(old, name, Reflect.get(wanted, name));
  updateChildren(old, wanted);
}

/**
 * Shows one element for each name, keeping those that are there already.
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
    for (const [name, element] of elements) if (!next.has(name)) (element.dispose?.(), element.remove());
    const order = [...next.values()];
    // Moving an element would stop its clip, so only the new ones are put in.
    order.forEach(
      (element, n) =>
        container.children[n] !== element && container.insertBefore(element, container.children[n] ?? null),
    );
    elements = next;
    return order;
  }
  return show;
}

/**
 * Calls `update` while the element is on screen, one call at a time, whenever `element.want` has news. A new choice
 * of the viewer's is shown at once. New data waits its turn, so that a large live run cannot keep the daemon busy.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {() => Promise<void>} update
 */
export function lazily(element, update) {
  let visible = false;
  let busy = false;
  let restsUntil = 0;
  let wanted = ["", ""];
  let shown = wanted;
  async function catchUp() {
    while (
      visible &&
      !busy &&
      (shown[0] !== wanted[0] || (shown[1] !== wanted[1] && performance.now() >= restsUntil))
    ) {
      const [asked, start] = [wanted, performance.now()];
      [busy, element.ariaBusy] = [true, String(shown[0] !== wanted[0])];
      try {
        await update();
        [shown, restsUntil] = [asked, performance.now() + 3 * (performance.now() - start)];
      } catch (error) {
        if (!(/** @type {Fault} */ (error).fromDaemon)) throw error;
        return; // the page's own polling reports it, and asks again
      } finally {
        [busy, element.ariaBusy] = [false, "false"];
      }
    }
  }
  new IntersectionObserver(
    (entries) => {
      visible = entries[entries.length - 1].isIntersecting;
      catchUp();
    },
    { rootMargin: "100px" },
  ).observe(element);
  /** @type {Lazy["want"]} */
  const want = (choice, version) => {
    wanted = [JSON.stringify([choice]), JSON.stringify([version])];
    catchUp();
  };
  return Object.assign(element, { want });
}
