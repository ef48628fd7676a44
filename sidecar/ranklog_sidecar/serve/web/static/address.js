// All that a view shows is in the address, after the #. So every view is a link, and Back works.

/** @type {string | undefined} The setting that the newest step of the history was typed into. */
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
    if (values === "") continue;
    for (const value of [values].flat()) settings.append(name, String(value));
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
export function partsOf(run) {
  const slash = run.indexOf("/");
  if (slash < 0) return ["", run];
  return [run.slice(0, slash), run.slice(slash + 1)];
}

/** @param {Settings} changes */
export function go(changes) {
  if (link(changes) !== link({})) history.pushState(null, "", link(changes));
  typing = undefined;
  dispatchEvent(new Event("hashchange"));
}

/**
 * Gives the listener of a control that is typed into. A whole word, or one drag of a slider, is one step of the
 * history.
 * @param {Setting} name
 * @param {(text: string) => string} convert
 * @returns {(event: Event) => void}
 */
export function typed(name, convert = String) {
  return (event) => {
    const address = link({ [name]: convert(controlValue(event)) });
    if (typing === name) history.replaceState(null, "", address);
    else history.pushState(null, "", address);
    typing = name;
    dispatchEvent(new Event("hashchange"));
  };
}

/**
 * Gives the listener of a menu or a checkbox.
 * @param {Setting} name
 * @returns {(event: Event) => void}
 */
export function picked(name) {
  return (event) => go({ [name]: controlValue(event) });
}

/** @param {Event} event */
function controlValue({ target }) {
  if (target instanceof HTMLSelectElement) return target.value;
  if (!(target instanceof HTMLInputElement)) return "";
  if (target.type === "checkbox") return target.checked ? "1" : "";
  return target.value;
}

/**
 * The stretch that the viewer has zoomed to, if it is of this axis.
 * @param {string} axis
 * @returns {Span | undefined}
 */
export function zoomOn(axis) {
  // The setting is FIRST~LAST~AXIS, and the name of an axis may have a ~ of its own.
  const [firstText, lastText, ...axisParts] = read("zoom").split("~");
  if (axisParts.join("~") !== axis) return undefined;
  const first = Number(firstText);
  const last = Number(lastText);
  const isSpan = first < last && isFinite(last - first);
  return isSpan ? [first, last] : undefined;
}

/**
 * @param {string} axis
 * @param {Span | undefined} span
 */
export const zoomTo = (axis, span) => go({ zoom: span ? [...span, axis].join("~") : "" });

addEventListener("popstate", () => {
  typing = undefined;
});
