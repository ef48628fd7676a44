// Every run that the viewer may see, with the controls that filter, group and choose them.

import { go, link, picked, read, readAll, referenceOf, typed } from "./address.js";
import { get } from "./api.js";
import { choose, chosen, MOST_CHOSEN } from "./chosen.js";
import { pickColumns } from "./columns.js";
import { h, region } from "./dom.js";
import { mayChange, removeRuns } from "./housekeeping.js";
import { menu, moreButton, withCode } from "./parts.js";
import { runsTable } from "./table.js";
import { count, exact } from "./words.js";

const PAGE = 100;
const MENUS = /** @type {const} */ (["state", "project", "owner"]);

/** @returns {TableQuery} */
const query = () => ({
  search: read("search"), state: read("state"), project: read("project"), owner: read("owner"), where: readAll("where"),
  sort: read("sort"), group: read("group"), column: readAll("column"),
  most: Math.max(1, Math.trunc(Number(read("rows"))) || PAGE), offset: -new Date().getTimezoneOffset(),
});

export function tablePage(/** @type {Me} */ me) {
  let /** @type {RunsTable | undefined} */ table;
  const search = h("input", { type: "search", placeholder: "Search", ariaLabel: "Search", oninput: typed("search") });
  const filter = h("input", { placeholder: "Filter, such as lr<0.1", ariaLabel: "Add a filter", pattern: ".+[<=>].*", title: "A key, one of = != < <= > >=, and a value" });
  function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    if (filter.value) go({ where: [...readAll("where"), filter.value.trim()] });
    filter.value = "";
  }
  const menus = region("div.row", describeMenus);
  const columns = h("button", { onclick: () => pickColumns(query, table?.columns ?? []) }, "Columns");
  const tally = h("span.quiet.tally");
  const bar = h("div.row", { hidden: true }, h("h1", "Runs"), tally, search, h("form", { onsubmit }, filter), menus, columns);
  const chips = region("div.row", describeFilters);
  const rows = region("div.stack", describeRows);
  const actions = region("div.row.actions", (/** @type {Reference[]} */ runs, /** @type {string} */ href) => runs.length > 0 && [
    h("a.button.main", { href }, `Compare ${count(runs.length, "run")}`),
    runs.length === MOST_CHOSEN && h("span.quiet", "That is the most."),
    h("button", { onclick: () => choose(runs, false) }, "Clear"),
    runs.every((run) => mayChange(me, run)) && h("button", { onclick: () => removeRuns(runs, nameOf, (gone) => choose(gone, false)) }, "Delete…"),
  ]);
  const nameOf = (/** @type {Reference} */ run) => table?.groups.flatMap((group) => group.rows).find((row) => referenceOf(row) === run)?.name;

  function render() {
    const asked = query();
    if (search.value !== asked.search) search.value = asked.search;
    bar.hidden = !table?.total;
    chips.show(asked.where);
    actions.show([...chosen().keys()], link({ view: "compare" }));
    if (!table) return;
    tally.textContent = (table.matched < table.total ? `${exact(table.matched)} of ` : "") + exact(table.total) + (table.unread ? `, reading ${exact(table.unread)}` : "");
    menus.show(table.menus, table.columns, asked);
    rows.show(table, asked, [...chosen()]);
  }

  async function refresh() {
    table = await get("runs", query());
    render();
    return table.unread > 0;
  }

  render();
  return Object.assign(h("div.stack", bar, chips, rows, actions), { refresh, render });
}

/** @param {RunsTable["menus"]} values @param {string[]} columns @param {TableQuery} asked */
function describeMenus(values, columns, asked) {
  const groups = [...new Set([...columns.filter((name) => name.startsWith("config.")), "group", ...MENUS, "ranks"])];
  return [
    // A menu that is in force is never hidden.
    MENUS.map((name) => h("span", { hidden: !(values[name].length > 1 || asked[name]) },
      menu(name, [["", `Any ${name}`], ...values[name].map((value) => /** @type {Entry} */ ([value, value]))], asked[name], picked(name)))),
    menu("Group by", [["", "No groups"], ...groups.map((name) => /** @type {Entry} */ ([name, `By ${name.replace("config.", "")}`]))], asked.group, picked("group")),
  ];
}

function describeFilters(/** @type {string[]} */ filters) {
  return filters.map((text) => h("button.chip", { ariaLabel: `Remove the filter ${text}`, onclick: () => go({ where: filters.filter((other) => other !== text) }) }, text, " ✕"));
}

/** @param {RunsTable} table @param {TableQuery} asked @param {[Reference, number][]} places */
function describeRows(table, asked, places) {
  if (!table.total) {
    const advice = withCode("Try `ranklog demo --sweep`, or add this to every rank. The run appears here by itself.");
    return h("div.empty", h("h1", "No runs yet"), h("p", advice), h("pre", 'run = ranklog.init(project="digits")\nrun.log({"loss": loss}, step=step)'));
  }
  const clear = () => go({ search: "", where: "", state: "", project: "", owner: "" });
  if (!table.matched) return h("div.card.empty", h("p", "No run matches."), h("button", { onclick: clear }, "Clear the search and the filters"));
  const more = () => go({ rows: asked.most + PAGE });
  const rest = asked.group ? table.more > 0 && h("button.more", { onclick: more }, "Show more groups") : moreButton(table.more, PAGE, "run", more);
  return [runsTable(table, asked, new Map(places)), rest];
}
