// Small pieces that several views have.

import { h } from "./dom.js";
import { count } from "./words.js";

/** @param {string} name */
export const badge = (name) => h(`span.badge.is-${name}`, name.replace("_", " "));

/** @param {string} name */
export const tag = (name) => h("span.tag", { title: name }, name);

const KEPT_AT_THE_END = 14;
const LONGEST_UNCUT = 20;

/**
 * Where it does not fit it is cut in the middle, since long names mostly differ at the end.
 * @param {string} name
 */
export function longName(name) {
  const letters = [...name];
  if (letters.length <= LONGEST_UNCUT) return name;
  const start = letters.slice(0, -KEPT_AT_THE_END).join("");
  const end = letters.slice(-KEPT_AT_THE_END).join("");
  return h("span.long", { role: "img", ariaLabel: name }, h("span", start), h("span", end));
}

/**
 * What stands between backticks becomes code.
 * @param {string} message
 */
export function withCode(message) {
  const parts = message.split("`");
  return parts.map((part, n) => (n % 2 === 1 ? h("code", part) : part));
}

/** @param {Entry[]} entries */
export function facts(entries) {
  const rows = entries.map(([key, value]) => h("tr", h("th", { scope: "row" }, key), h("td", value)));
  return h("table.facts", h("tbody", rows));
}

/**
 * @param {Child[]} headers
 * @param {Child[][]} rows
 */
export function grid(headers, rows) {
  const head = gridRow("th", headers);
  const body = rows.map((row) => gridRow("td", row));
  return h("div.scroll", { tabIndex: 0 }, h("table.grid", h("thead", head), h("tbody", body)));
}

/**
 * @param {"th" | "td"} kind
 * @param {Child[]} contents
 */
function gridRow(kind, contents) {
  const cells = contents.map((content) => h(kind, content));
  return h("tr", cells);
}

/**
 * Says how many it adds, and how many are left.
 * @param {number} left
 * @param {number} page
 * @param {string} noun
 * @param {() => void} onclick
 */
export function moreButton(left, page, noun, onclick) {
  const all = count(left, `more ${noun}`);
  const words = left > page ? `Show ${page} more of ${count(left, noun)} left` : `Show ${all}`;
  return left > 0 && h("button.more", { onclick }, words);
}

/**
 * A value that is chosen stays on offer, even when nothing has it any more.
 * @param {string} label
 * @param {Entry[]} options each a value and its words
 * @param {string} chosen
 * @param {(event: Event) => void} onchange
 */
export function menu(label, options, chosen, onchange) {
  const isOnOffer = options.some(([value]) => value === chosen);
  const all = isOnOffer ? options : [...options, [chosen, chosen]];
  const items = all.map(([value, words]) => h("option", { value, selected: value === chosen }, words));
  return h("select", { onchange, ariaLabel: label }, items);
}

/**
 * A window over the page, which Escape closes. So does a click beside it, unless it has a form.
 * @param {string} title
 * @param {Child} content
 */
export function dialog(title, content) {
  const box = h("dialog", { ariaLabel: title });
  const closeButton = h("button.plain", { type: "button", ariaLabel: "Close", onclick: () => box.close() }, "✕");
  box.append(h("div.stack", h("div.row", h("h2", title), closeButton), content));
  box.addEventListener("close", () => box.remove());
  box.addEventListener("mousedown", (event) => {
    const isBeside = event.target === box; // The backdrop counts as the dialog itself.
    if (isBeside && !box.querySelector("form")) box.close();
  });
  document.body.append(box);
  box.showModal();
  return box;
}
