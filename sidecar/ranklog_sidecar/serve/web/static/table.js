// The rows of the table of runs. The daemon has sorted them, and written every cell.

import { go, link, linkToRun, referenceOf } from "./address.js";
import { choose, penOf, swatch } from "./chosen.js";
import { columnName } from "./columns.js";
import { h, identified } from "./dom.js";
import { badge, longName, tag } from "./widgets.js";
import { count } from "./words.js";

const MOST_TAGS = 6;

/**
 * @param {RunsTable} table
 * @param {TableQuery} asked
 * @param {Map<Reference, number>} places
 */
export function runsTable({ columns, groups }, asked, places) {
  /**
   * @param {string} ariaLabel
   * @param {TableRow[]} rows
   */
  const box = (ariaLabel, rows) => {
    const runs = rows.map(referenceOf);
    const ticked = runs.filter((run) => places.has(run)).length;
    return h("input", {
      type: "checkbox",
      ariaLabel,
      checked: ticked === runs.length,
      indeterminate: ticked > 0 && ticked < runs.length,
      onchange: () => choose(runs, !ticked),
    });
  };
  /** @param {TableRow} row */
  const line = (row) => {
    const place = places.get(referenceOf(row));
    return identified(
      referenceOf(row),
      h(
        "tr",
        h("td.pick", h("label", box(`Choose ${row.name}`, [row]), place !== undefined && swatch(penOf(place)))),
        h(
          "td.name",
          h("a", { href: linkToRun(referenceOf(row)), title: row.name }, longName(row.name)),
          h("div.quiet", { title: row.id }, row.id !== row.name && row.id, row.tags.slice(0, MOST_TAGS).map(tag)),
        ),
        h("td", badge(row.state), row.trouble.map(badge)),
        row.cells.map(([text, exactly], n) => h(columns[n] === "cause" ? "td.cause" : "td", { title: exactly }, text)),
      ),
    );
  };
  /** @param {TableGroup} tableGroup */
  const heading = ({ value, count: size, rows }) =>
    h(
      "tr.group",
      h("td.pick", h("label", box(`Choose the group ${value ?? "with no value"}`, rows))),
      h(
        "th",
        { colSpan: columns.length + 2, scope: "rowgroup" },
        `${columnName(asked.group)}: ${value === "" ? '""' : (value ?? "none")} `,
        h("span.quiet", count(size, "run"), " "),
        size > rows.length &&
          value !== null &&
          h("a", { href: link({ group: "", where: [...asked.where, `${asked.group}=${value}`] }) }, "Show all"),
      ),
    );
  const head = h(
    "tr",
    h(
      "th.pick",
      h(
        "label",
        box(
          "Choose all that are shown",
          groups.flatMap((group) => group.rows),
        ),
      ),
    ),
    ["name", "state", ...columns].map((name) => header(name, asked.sort)),
  );
  return h(
    "div.card.scroll.table",
    h(
      "table.runs",
      h("thead", head),
      groups.map((group) =>
        identified(String(group.value), h("tbody", asked.group && heading(group), group.rows.map(line))),
      ),
    ),
  );
}

/**
 * A click goes from largest first to smallest first, and then back to the latest activity.
 * @param {string} name
 * @param {string} sort
 */
function header(name, sort) {
  const [ariaSort, arrow, next] =
    sort === `-${name}` ? ["descending", " ↓", name] : sort === name ? ["ascending", " ↑", ""] : [null, "", `-${name}`];
  const kind = /^(config|summary)\./.exec(name)?.[1];
  return h(
    name === "name" ? "th.name" : "th",
    { ariaSort, scope: "col" },
    h(
      "button.plain",
      { title: name, onclick: () => go({ sort: next ?? "" }) },
      kind && h("small", kind),
      longName(columnName(name)),
      arrow,
    ),
  );
}
