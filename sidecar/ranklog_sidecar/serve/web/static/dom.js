// Builds elements. A string always becomes a text node, so nothing that a job logged is ever read as markup.

export function h(spec, ...children) {
  const [tag, ...classes] = spec.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  if (children[0]?.constructor === Object) Object.assign(element, children.shift());
  element.append(...present(children));
  return element;
}

const present = (children) => children.flat(Infinity).filter((child) => child || child === 0);

/** An element that is built again only when its facts change, so that selections and open details survive polling. */
export function region(spec, build) {
  const element = h(spec);
  let shown;
  element.show = (...facts) => {
    if (shown === (shown = JSON.stringify(facts))) return;
    element.replaceChildren(...present([build(...facts)]));
    element.hidden = !element.hasChildNodes();
  };
  return element;
}

export const badge = (name) => h(`span.badge.is-${name}`, name.replace("_", " "));

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

export function text(value) {
  if (typeof value === "number") return String(Number.isInteger(value) ? value : Number(value.toPrecision(5)));
  return typeof value === "string" ? value : JSON.stringify(value);
}

export const duration = (seconds) => (seconds < 1 ? `${+(seconds * 1000).toPrecision(3)} ms` : `${+seconds.toPrecision(3)} s`);

export const date = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Such as "ranks 0-2, 5". They come sorted. */
export function nameRanks(ranks) {
  const runs = [];
  for (const rank of ranks) runs.at(-1)?.[1] === rank - 1 ? runs.at(-1)[1]++ : runs.push([rank, rank]);
  const parts = runs.slice(0, 8).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `rank${ranks.length > 1 ? "s" : ""} ${parts.join(", ")}${runs.length > 8 ? ", …" : ""}`;
}

export function facts(entries) {
  return h("table.facts", h("tbody", entries.map(([key, value]) => h("tr", h("th", key), h("td", value)))));
}

/** Calls `update` while the element is on screen, one call at a time, whenever `element.want` has named a new version. */
export function lazily(element, update) {
  let visible, wanted, shown, busy;
  async function catchUp() {
    while (visible && !busy && shown !== wanted) {
      const version = wanted;
      busy = true;
      try {
        await update();
        shown = version;
      } catch (error) {
        if (!error.fromDaemon) throw error;
        return; // the page's own polling reports it, and asks again
      } finally {
        busy = false;
      }
    }
  }
  const observer = new IntersectionObserver((entries) => {
    visible = entries.at(-1).isIntersecting;
    catchUp();
  }, { rootMargin: "100px" });
  observer.observe(element);
  element.want = (...version) => {
    wanted = JSON.stringify(version);
    catchUp();
  };
  return element;
}

/** Shows one element for each item, keeping those that are there already. */
export function keyed(container, make) {
  let elements = new Map();
  return (items) => {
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
