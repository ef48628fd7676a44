// All that a view shows is in the address, after the #. So every view is a link, and Back works.

/** @type {string | undefined} */
let typing;

const current = () => new URLSearchParams(location.hash.slice(1));

/** @param {Setting} name */
export const read = (name) => current().get(name) ?? "";

/** @param {Setting} name */
export const readAll = (name) => current().getAll(name);

/**
 * The present address with some changes. An empty value takes a setting out.
 * @param {Settings} changes
 */
export function link(changes, settings = current()) {
  for (const [name, values] of Object.entries(changes)) {
    settings.delete(name);
    if (values !== "") [values].flat().forEach((value) => settings.append(name, String(value)));
  }
  return `#${settings}`;
}

/**
 * A run's own page.
 * @param {Reference} run
 */
export function linkToRun(run) {
  const [user, id] = partsOf(run);
  return link({ user, id }, new URLSearchParams());
}

/** @param {{ user: string, id: string }} fields */
export const referenceOf = ({ user, id }) => `${user}/${id}`;

/**
 * @param {Reference} run
 * @returns {[user: string, id: string]}
 */
export const partsOf = (run) => [run.slice(0, Math.max(0, run.indexOf("/"))), run.slice(run.indexOf("/") + 1)];

/** @param {Settings} changes */
export function go(changes) {
  if (link(changes) !== link({})) history.pushState(null, "", link(changes));
  typing = undefined;
  dispatchEvent(new Event("hashchange"));
}

/**
 * A whole word, or one drag of a slider, is one step of the history.
 * @param {Setting} name
 * @param {(text: string) => string} convert
 */
export const typed =
  (name, convert = String) =>
  /** @param {Event} event */
  (event) => {
    history[typing === name ? "replaceState" : "pushState"](null, "", link({ [name]: convert(valueOf(event)) }));
    typing = name;
    dispatchEvent(new Event("hashchange"));
  };

/** @param {Setting} name */
export const picked =
  (name) =>
  /** @param {Event} event */
  (event) =>
    go({ [name]: valueOf(event) });

/** @param {Event} event */
function valueOf(event) {
  const control = /** @type {HTMLInputElement} */ (event.target);
  return control.type === "checkbox" ? (control.checked ? "1" : "") : control.value;
}

/**
 * The stretch that the viewer has zoomed to, if it is of this axis.
 * @returns {Span | undefined}
 * @param {string} axis
 */
export function zoomOn(axis) {
  const [first, last, ...name] = read("zoom").split("~");
  return name.join("~") === axis && Number(first) < Number(last) && isFinite(+last - +first)
    ? [+first, +last]
    : undefined;
}

/**
 * @param {string} axis
 * @param {Span | undefined} span
 */
export const zoomTo = (axis, span) => go({ zoom: span ? [...span, axis].join("~") : "" });

addEventListener("popstate", () => (typing = undefined));
