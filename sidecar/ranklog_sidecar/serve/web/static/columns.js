// The table's columns: their names, and the window in which they are chosen.

import { go, readAll } from "./address.js";
import { get } from "./api.js";
import { h, region } from "./dom.js";
import { lazily } from "./lazily.js";
import { dialog } from "./widgets.js";

/** @type {Map<string, string>} */
const NAMES = new Map([
  ["name", "Run"],
  ["step", "Last step"],
  ["active", "Last activity"],
  ["cause", "Cause of failure"],
]);

/** @param {string} column */
export function columnName(column) {
  const key = /^(?:config|summary)\.(.*)/s.exec(column)?.[1];
  if (key !== undefined) return key;
  const capitalised = column.charAt(0).toUpperCase() + column.slice(1);
  return NAMES.get(column) ?? capitalised;
}

/**
 * @param {() => TableQuery} query
 * @param {string[]} shown
 */
export function pickColumns(query, shown) {
  /** @type {Reads["columns"]["reply"]} */
  let offered = [];
  const present = () => (readAll("column").length ? readAll("column") : shown);
  const list = region("div.choices", describeChoices);
  const search = h("input", {
    type: "search",
    placeholder: "Any config or summary key",
    ariaLabel: "Find a column",
    oninput: () => body.updateFor({ choice: search.value }),
  });
  const resetButton = h("button", { onclick: reset }, "Back to the usual columns");
  const body = lazily(h("div.stack", search, list, resetButton), fetchChoices);
  const box = dialog("Columns", body);
  body.updateFor({ choice: "" });
  search.focus();

  async function fetchChoices() {
    offered = await get("columns", { ...query(), search: search.value });
    list.show(offered, present());
  }

  /**
   * @param {typeof offered} names
   * @param {string[]} ticked
   */
  function describeChoices(names, ticked) {
    if (!names.length) return h("p.quiet", "No key matches.");
    return names.map(([name, differs]) => {
      const checkbox = h("input", { type: "checkbox", checked: ticked.includes(name), onchange: () => toggle(name) });
      const words = name.includes(".") ? name : columnName(name);
      return h("label", checkbox, words, differs && h("span.tag", "differs"));
    });
  }

  /** @param {string} name */
  function toggle(name) {
    go({ column: toggled(present(), name) });
    list.show(offered, present());
  }

  function reset() {
    go({ column: "" });
    box.close();
  }
}

/**
 * @param {string[]} columns
 * @param {string} name
 */
function toggled(columns, name) {
  // A new one comes first, where it is in sight.
  if (!columns.includes(name)) return [name, ...columns];
  const others = columns.filter((other) => other !== name);
  // An empty list would bring the usual columns back.
  return others.length ? others : ["name"];
}
