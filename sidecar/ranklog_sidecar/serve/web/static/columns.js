// The table's columns: their names, and the window in which they are chosen.

import { go, readAll } from "./address.js";
import { get } from "./api.js";
import { h, lazily, region } from "./dom.js";
import { dialog } from "./widgets.js";

/** @type {Map<string, string>} */
const NAMES = new Map([
  ["name", "Run"],
  ["step", "Last step"],
  ["active", "Last activity"],
  ["cause", "Cause of failure"],
]);

/** @param {string} column */
export const columnName = (column) =>
  /^(?:config|summary)\.(.*)/s.exec(column)?.[1] ??
  NAMES.get(column) ??
  column.charAt(0).toUpperCase() + column.slice(1);

/**
 * @param {() => TableQuery} query
 * @param {string[]} shown
 */
export function pickColumns(query, shown) {
  /** @type {[string, boolean][]} */
  let offered = [];
  const present = () => (readAll("column").length ? readAll("column") : shown);
  /**
   * A new one comes first, where it is in sight.
   * @param {string} name
   */
  function toggle(name) {
    const others = present().filter((other) => other !== name);
    go({ column: present().includes(name) ? (others.length ? others : ["name"]) : [name, ...others] });
    list.show(offered, present());
  }
  const list = region(
    "div.choices",
    /**
     * @param {typeof offered} names
     * @param {string[]} ticked
     */
    (names, ticked) => [
      names.map(([name, differs]) =>
        h(
          "label",
          h("input", { type: "checkbox", checked: ticked.includes(name), onchange: () => toggle(name) }),
          name.includes(".") ? name : columnName(name),
          differs && h("span.tag", "differs"),
        ),
      ),
      !names.length && h("p.quiet", "No key matches."),
    ],
  );
  const search = h("input", {
    type: "search",
    placeholder: "Any config or summary key",
    ariaLabel: "Find a column",
    oninput: () => body.want(search.value),
  });
  const reset = h("button", { onclick: () => (go({ column: "" }), box.close()) }, "Back to the usual columns");
  const body = lazily(h("div.stack", search, list, reset), async () =>
    list.show((offered = await get("columns", { ...query(), search: search.value })), present()),
  );
  const box = dialog("Columns", body);
  body.want("");
  search.focus();
}
