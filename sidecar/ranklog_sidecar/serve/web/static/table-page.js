// Every run that the viewer may see, with the controls that filter, group and choose them.

import { go, link, picked, read, readAll, referenceOf, typed } from "./address.js";
import { DaemonError, get } from "./api.js";
import { choose, chosen, MOST_CHOSEN } from "./chosen.js";
import { pickColumns } from "./columns.js";
import { h, region } from "./dom.js";
import { mayChange, removeRuns } from "./housekeeping.js";
import { menu, moreButton, withCode } from "./widgets.js";
import { runsTable } from "./table.js";
import { count, exact } from "./words.js";

const PAGE = 100;
/** The statuses with which the daemon refuses a filter or an order. */
const BAD_QUERY = [400, 413, 422];
/** @type {("state" | "project" | "owner")[]} */
const MENUS = ["state", "project", "owner"];

/** @returns {TableQuery} */
const query = () => ({
  search: read("search"),
  state: read("state"),
  project: read("project"),
  owner: read("owner"),
  where: readAll("where"),
  sort: read("sort"),
  group: read("group"),
  column: readAll("column"),
  most: Math.max(1, Math.trunc(Number(read("rows"))) || PAGE),
  offset: -new Date().getTimezoneOffset(),
});

/** @param {Me} me */
export function tablePage(me) {
  /** @type {RunsTable | undefined} */
  let table;
  let refusal = "";
  const search = h("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: typed("search") });
  const filter = h("input", {
    placeholder: "Filter, such as lr<0.1",
    ariaLabel: "Add a filter",
    pattern: ".+[<=>].*",
    title: "A key, one of = != < <= > >=, and a value",
  });
  /** @param {Event} event */
  function onsubmit(event) {
    event.preventDefault();
    if (filter.value) go({ where: [...readAll("where"), filter.value.trim()] });
    filter.value = "";
  }
  const menus = region("div.row", describeMenus);
  const columns = h("button", { onclick: () => pickColumns(query, table?.columns ?? []) }, "Columns");
  const tally = h("span.quiet.tally");
  const bar = h(
    "div.row",
    { hidden: true },
    h("h1", "Runs"),
    tally,
    search,
    h("form", { onsubmit }, filter),
    menus,
    columns,
  );
  const chips = region("div.row", describeFilters);
  const problem = region("div.card.empty", describeRefusal);
  const rows = region("div.stack", describeRows);
  const actions = region("div.row.actions", describeActions);
  const shownRows = () => table?.groups.flatMap((group) => group.rows) ?? [];
  /** @param {Reference} run */
  const nameOf = (run) => shownRows().find((row) => referenceOf(row) === run)?.name;

  /**
   * Only the ticked runs that are in sight count.
   * @param {Reference[]} runs
   * @param {Reference[]} hidden
   * @param {string} href
   * @param {string} withHidden
   */
  function describeActions(runs, hidden, href, withHidden) {
    const all = [...runs, ...hidden];
    if (!all.length) return false;
    const mayDelete = runs.length > 0 && runs.every((run) => mayChange(me, run));
    const onDelete = () => removeRuns(runs, nameOf, (gone) => choose(gone, false));
    return [
      runs.length > 0 && h("a.button.main", { href }, `Compare ${count(runs.length, "run")}`),
      hidden.length > 0 && h("a.button", { href: withHidden }, `Compare with ${exact(hidden.length)} hidden`),
      all.length === MOST_CHOSEN && h("span.quiet", "That is the most."),
      h("button", { onclick: () => choose(all, false) }, "Clear"),
      mayDelete && h("button", { onclick: onDelete }, `Delete ${count(runs.length, "run")}…`),
    ];
  }

  function showActions() {
    const inSight = new Set(shownRows().map(referenceOf));
    const ticked = [...chosen().keys()];
    const places = readAll("run").map((run) => (inSight.has(run) ? run : ""));
    actions.show(
      ticked.filter((run) => inSight.has(run)),
      ticked.filter((run) => !inSight.has(run)),
      link({ view: "compare", run: places }),
      link({ view: "compare" }),
    );
  }

  function render() {
    const asked = query();
    if (search.value !== asked.search) search.value = asked.search;
    bar.hidden = !table?.total;
    chips.show(asked.where);
    problem.show(refusal);
    if (!table) return;
    showActions();
    tally.textContent = tallyOf(table);
    menus.show(table.menus, table.columns, asked);
    rows.show(refusal ? undefined : table, asked, [...chosen()]);
  }

  async function refresh() {
    try {
      table = await get("runs", query());
      refusal = "";
    } catch (error) {
      const isBadQuery = error instanceof DaemonError && BAD_QUERY.includes(error.status);
      if (!isBadQuery) throw error;
      // The rows from before would pass for the answer.
      if (table) table = { ...table, matched: 0, groups: [], unread: 0 };
      refusal = error.message;
    }
    render();
    return Boolean(table?.unread);
  }

  render();
  return Object.assign(h("div.stack", bar, chips, problem, rows, actions), { refresh, render });
}

/**
 * Such as "12 of 300, reading 40".
 * @param {RunsTable} table
 */
function tallyOf({ matched, total, unread }) {
  const runs = matched < total ? `${exact(matched)} of ${exact(total)}` : exact(total);
  return unread ? `${runs}, reading ${exact(unread)}` : runs;
}

/**
 * @param {RunsTable["menus"]} values
 * @param {string[]} columns
 * @param {TableQuery} asked
 */
function describeMenus(values, columns, asked) {
  const filters = MENUS.map((name) => filterMenu(name, values[name], asked[name]));
  return [filters, groupMenu(columns, asked.group)];
}

/**
 * A menu of one value is hidden, unless it is in force.
 * @param {Setting} name
 * @param {string[]} values
 * @param {string} inForce
 */
function filterMenu(name, values, inForce) {
  /** @type {Entry[]} */
  const options = [["", `Any ${name}`]];
  for (const value of values) options.push([value, value]);
  const hidden = values.length < 2 && !inForce;
  return h("span", { hidden }, menu(name, options, inForce, picked(name)));
}

/**
 * @param {string[]} columns
 * @param {string} inForce
 */
function groupMenu(columns, inForce) {
  const configColumns = columns.filter((name) => name.startsWith("config."));
  const names = new Set([...configColumns, "group", ...MENUS, "ranks"]);
  /** @type {Entry[]} */
  const options = [["", "No groups"]];
  for (const name of names) options.push([name, `By ${name.replace("config.", "")}`]);
  return menu("Group by", options, inForce, picked("group"));
}

/** @param {string[]} filters */
function describeFilters(filters) {
  return filters.map((text) => {
    const onclick = () => go({ where: filters.filter((other) => other !== text) });
    return h("button.chip", { ariaLabel: `Remove the filter ${text}`, onclick }, text, " ✕");
  });
}

/** @param {string} message */
function describeRefusal(message) {
  if (!message) return false;
  const clear = () => go({ search: "", where: "", sort: "", group: "" });
  return [
    h("p.refusal", { role: "alert" }, withCode(message)),
    h("button", { onclick: clear }, "Clear the filters and the order"),
  ];
}

/**
 * @param {RunsTable | undefined} table
 * @param {TableQuery} asked
 * @param {[Reference, number][]} places
 */
function describeRows(table, asked, places) {
  if (!table) return false;
  if (!table.total) {
    const advice = withCode("Try `ranklog demo --sweep`, or add this to every rank. The run appears here by itself.");
    return h(
      "div.empty",
      h("h1", "No runs yet"),
      h("p", advice),
      h("pre", 'run = ranklog.init(project="digits")\nrun.log({"loss": loss}, step=step)'),
    );
  }
  if (!table.matched) {
    const clear = () => go({ search: "", where: "", state: "", project: "", owner: "" });
    const button = h("button", { onclick: clear }, "Clear the search and the filters");
    return h("div.card.empty", h("p", "No run matches."), button);
  }
  const more = () => go({ rows: asked.most + PAGE });
  const rest = asked.group
    ? table.more > 0 && h("button.more", { onclick: more }, "Show more groups")
    : moreButton(table.more, PAGE, "run", more);
  return [runsTable(table, asked, new Map(places)), rest];
}
