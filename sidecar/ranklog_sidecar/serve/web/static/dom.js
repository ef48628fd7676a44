// Builds elements. A string always becomes a text node, so nothing that a job logged is ever read as markup.

/** @template {Spec} S @param {S} spec @param {...(Child | Properties<Built<S>>)} children */
export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = /** @type {Built<S>} */ (document.createElement(tag));
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

const present = (/** @type {unknown[]} */ children) => /** @type {(Node | string)[]} */ (children.flat(Infinity).filter((child) => child || child === 0));

/** An element that is built again only when its facts change, so that selections and open details survive polling.
 * @type {<Facts extends unknown[]>(spec: Spec, build: (...facts: Facts) => Child) => Region<Facts>} */
export function region(spec, build) {
  const element = /** @type {Region<Parameters<typeof build>>} */ (h(spec));
  let /** @type {string} */ shown;
  element.show = (...facts) => {
    if (shown === (shown = JSON.stringify(facts))) return;
    element.replaceChildren(...present([build(...facts)]));
    element.hidden = !element.hasChildNodes();
  };
  return element;
}

export const badge = (/** @type {string} */ name) => h(`span.badge.is-${name}`, name.replace("_", " "));

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function text(/** @type {Json} */ value) {
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(5)));
  return typeof value === "string" ? value : JSON.stringify(value);
}

export const duration = (/** @type {number} */ seconds) => (seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : `${+seconds.toPrecision(3)} s`);

export const date = (/** @type {number} */ seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Such as "ranks 0-2, 5". They come sorted. @param {number[]} ranks */
export function nameRanks(ranks) {
  const /** @type {[number, number][]} */ runs = [];
  for (const rank of ranks) runs.at(-1)?.[1] === rank - 1 ? runs[runs.length - 1][1]++ : runs.push([rank, rank]);
  const parts = runs.slice(0, 8).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `rank${ranks.length > 1 ? "s" : ""} ${parts.join(", ")}${runs.length > 8 ? ", …" : ""}`;
}

export function facts(/** @type {Entry[]} */ entries) {
  return h("table.facts", h("tbody", entries.map(([key, value]) => h("tr", h("th", key), h("td", value)))));
}

/** Calls `update` while the element is on screen, one call at a time, whenever `element.want` has named a new version.
 * @param {Lazy} element @param {() => Promise<void>} update */
export function lazily(element, update) {
  let visible = false, wanted = "", shown = "", busy = false;
  async function catchUp() {
    while (visible && !busy && shown !== wanted) {
      const version = wanted;
      busy = true;
      try {
        await update();
        shown = version;
      } catch (error) {
        if (!/** @type {Fault} */ (error).fromDaemon) throw error;
        return; // the page's own polling reports it, and asks again
      } finally {
        busy = false;
      }
    }
  }
  const observer = new IntersectionObserver((entries) => {
    visible = entries[entries.length - 1].isIntersecting;
    catchUp();
  }, { rootMargin: "100px" });
  observer.observe(element);
  element.want = (...version) => {
    wanted = JSON.stringify(version);
    catchUp();
  };
  return element;
}

/** Shows one element for each item, keeping those that are there already.
 * @template {Disposing} E @param {HTMLElement} container @param {(item: Key) => E} make */
export function keyed(container, make) {
  let /** @type {Map<string, E>} */ elements = new Map();
  return (/** @type {Key[]} */ items) => {
    const next = new Map(items.map((item) => [item.name, elements.get(item.name) ?? make(item)]));
    for (const [name, element] of elements) if (!next.has(name)) element.dispose?.();
    const order = [...next.values()];
    if (order.length !== elements.size || order.some((element, n) => container.children[n] !== element)) {
      container.replaceChildren(...order);
    }
    elements = next;
    return order;
  };
}
