// Small pieces that several views have.

import { h } from "./dom.js";
import { count } from "./words.js";

/** @param {string} name */
export const badge = (name) => h(`span.badge.is-${name}`, name.replace("_", " "));

/** @param {string} name */
export const tag = (name) => h("span.tag", { title: name }, name);

const KEPT_AT_THE_END = 14;

/**
 * Where it does not fit it is cut in the middle, since long names mostly differ at the end.
 * @param {string} name
 */
export function longName(name) {
  const letters = [...name];
  if (letters.length <= KEPT_AT_THE_END + 6) return name;
  const [start, end] = [letters.slice(0, -KEPT_AT_THE_END), letters.slice(-KEPT_AT_THE_END)].map((part) =>
    part.join(""),
  );
  return h("span.long", { role: "img", ariaLabel: name }, h("span", start), h("span", end));
}

/** @param {string} message */
export const withCode = (message) => message.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

/** @param {Entry[]} entries */
export function facts(entries) {
  return h(
    "table.facts",
    h(
      "tbody",
      entries.map(([key, value]) => h("tr", h("th", { scope: "row" }, key), h("td", value))),
    ),
  );
}

/**
 * @param {Child[]} headers
 * @param {Child[][]} rows
 */
export function grid(headers, rows) {
  /**
   * @param {"th" | "td"} kind
   * @param {Child[]} row
   */
  const cells = (kind, row) =>
    h(
      "tr",
      row.map((cell) => h(kind, cell)),
    );
  return h(
    "div.scroll",
    { tabIndex: 0 },
    h(
      "table.grid",
      h("thead", cells("th", headers)),
      h(
        "tbody",
        rows.map((row) => cells("td", row)),
      ),
    ),
  );
}

/**
 * Says how many it adds, and how many are left.
 * @param {number} left
 * @param {number} page
 * @param {string} noun
 * @param {() => void} onclick
 */
export function moreButton(left, page, noun, onclick) {
  const words = left > page ? `Show ${page} more of ${count(left, noun)} left` : `Show ${count(left, `more ${noun}`)}`;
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
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen, chosen]];
  return h(
    "select",
    { onchange, ariaLabel: label },
    all.map(([value, words]) => h("option", { value, selected: value === chosen }, words)),
  );
}

/**
 * A window over the page, which Escape closes. So does a click beside it, unless it has a form.
 * @param {string} title
 * @param {Child} content
 */
export function dialog(title, content) {
  const box = h("dialog", { ariaLabel: title });
  const close = h("button.plain", { type: "button", ariaLabel: "Close", onclick: () => box.close() }, "✕");
  box.append(h("div.stack", h("div.row", h("h2", title), close), content));
  box.addEventListener("close", () => box.remove());
  box.addEventListener("mousedown", (event) => event.target === box && !box.querySelector("form") && box.close());
  document.body.append(box);
  box.showModal();
  return box;
}
