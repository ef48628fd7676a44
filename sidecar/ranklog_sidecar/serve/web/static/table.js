// The rows of the table of runs. The daemon has sorted them, and written every cell.

import { go, link, linkToRun, referenceOf } from "./address.js";
import { choose, penOf, swatch } from "./chosen.js";
import { columnName } from "./columns.js";
import { h, identified } from "./dom.js";
import { badge, longName, tag } from "./widgets.js";
import { count } from "./words.js";

const MOST_TAGS = 6;
/** Every table has these, before the columns that are chosen. */
const FIRST_COLUMNS = ["name", "state"];

/**
 * @param {RunsTable} table
 * @param {TableQuery} asked
 * @param {Map<Reference, number>} places
 */
export function runsTable({ columns, groups }, asked, places) {
  const allColumns = [...FIRST_COLUMNS, ...columns];
  const allRows = groups.flatMap((group) => group.rows);
  const chooseAll = checkbox("Choose all that are shown", allRows, places);
  const headers = allColumns.map((name) => header(name, asked.sort));
  const head = h("tr", h("th.pick", h("label", chooseAll)), headers);
  const bodies = groups.map((group) => {
    const heading = asked.group && groupHeading(group, allColumns.length, asked, places);
    const rows = group.rows.map((row) => describeRow(row, columns, places));
    return identified(String(group.value), h("tbody", heading, rows));
  });
  return h("div.card.scroll.table", h("table.runs", h("thead", head), bodies));
}

/**
 * A click chooses all the rows if none is chosen, and otherwise lets go of them.
 * @param {string} ariaLabel
 * @param {TableRow[]} rows
 * @param {Map<Reference, number>} places
 */
function checkbox(ariaLabel, rows, places) {
  const runs = rows.map(referenceOf);
  const ticked = runs.filter((run) => places.has(run)).length;
  return h("input", {
    type: "checkbox",
    ariaLabel,
    checked: ticked === runs.length,
    indeterminate: ticked > 0 && ticked < runs.length,
    onchange: () => choose(runs, ticked === 0),
  });
}

/**
 * @param {TableRow} row
 * @param {string[]} columns
 * @param {Map<Reference, number>} places
 */
function describeRow(row, columns, places) {
  const run = referenceOf(row);
  const place = places.get(run);
  const box = checkbox(`Choose ${row.name}`, [row], places);
  const pick = h("td.pick", h("label", box, place !== undefined && swatch(penOf(place))));
  const name = h(
    "td.name",
    h("a", { href: linkToRun(run), title: row.name }, longName(row.name)),
    h("div.quiet", { title: row.id }, row.id !== row.name && row.id, row.tags.slice(0, MOST_TAGS).map(tag)),
  );
  const state = h("td", badge(row.state), row.trouble.map(badge));
  const cells = row.cells.map(([text, exactly], n) => {
    const spec = columns[n] === "cause" ? "td.cause" : "td";
    return h(spec, { title: exactly }, text);
  });
  return identified(run, h("tr", pick, name, state, cells));
}

/**
 * @param {TableGroup} group
 * @param {number} colSpan
 * @param {TableQuery} asked
 * @param {Map<Reference, number>} places
 */
function groupHeading({ value, count: size, rows }, colSpan, asked, places) {
  const box = checkbox(`Choose the group ${value ?? "with no value"}`, rows, places);
  const shownValue = value === "" ? '""' : (value ?? "none");
  const canShowAll = size > rows.length && value !== null;
  const onlyThisGroup = { group: "", where: [...asked.where, `${asked.group}=${value}`] };
  const title = h(
    "th",
    { colSpan, scope: "rowgroup" },
    `${columnName(asked.group)}: ${shownValue} `,
    h("span.quiet", count(size, "run"), " "),
    canShowAll && h("a", { href: link(onlyThisGroup) }, "Show all"),
  );
  return h("tr.group", h("td.pick", h("label", box)), title);
}

/**
 * @param {string} name
 * @param {string} sort
 */
function header(name, sort) {
  const { ariaSort, arrow, nextSort } = orderOf(name, sort);
  const kind = /^(config|summary)\./.exec(name)?.[1];
  const button = h(
    "button.plain",
    { title: name, onclick: () => go({ sort: nextSort }) },
    kind && h("small", kind),
    longName(columnName(name)),
    arrow,
  );
  return h(name === "name" ? "th.name" : "th", { ariaSort, scope: "col" }, button);
}

/**
 * A click goes from largest first to smallest first, and then back to the latest activity.
 * @param {string} name
 * @param {string} sort
 */
function orderOf(name, sort) {
  if (sort === `-${name}`) return { ariaSort: "descending", arrow: " ↓", nextSort: name };
  if (sort === name) return { ariaSort: "ascending", arrow: " ↑", nextSort: "" };
  return { ariaSort: null, arrow: "", nextSort: `-${name}` };
}
