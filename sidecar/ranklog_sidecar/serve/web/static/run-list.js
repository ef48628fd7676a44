// Every run that the viewer may see, newest first, with filters.

import { get } from "./api.js";
import { badge, count, date, h, region } from "./dom.js";

const PAGE = 200;
const OWNER = "_local";
const MENUS = /** @type {const} */ (["state", "project", "user"]);
const filters = { words: "", state: "", project: "", user: "" }; // kept while a run is looked at

export function runList() {
  let /** @type {Listed[]} */ all = [];
  let most = PAGE;
  /** @type {(name: keyof typeof filters) => (event: Event) => void} */
  const set = (name) => (event) => {
    filters[name] = /** @type {HTMLInputElement | HTMLSelectElement} */ (event.target).value;
    render();
  };

  const menus = MENUS.map((name) =>
    region("span", (/** @type {string[]} */ options) =>
      (options.length > 1 || name === "state" || filters[name]) &&
      h("select", { onchange: set(name), ariaLabel: name }, h("option", { value: "" }, `Any ${name}`),
        options.map((value) => h("option", { value, selected: value === filters[name] }, value))),
    ),
  );
  const search = h("input", { type: "search", placeholder: "Name, id or tag", ariaLabel: "Search", value: filters.words, oninput: set("words") });
  const bar = h("div.row", { hidden: true }, h("h1", "Runs"), search, menus);
  const list = region("div", (/** @type {Listed[]} */ shown, /** @type {number} */ total, /** @type {boolean} */ any) => {
    if (!any) return noRuns();
    if (!total) return h("p.empty", "No run matches.");
    const more = () => ((most += PAGE), render());
    return [table(shown), total > shown.length && h("button", { onclick: more }, `${count(total - shown.length, "more run")}`)];
  });

  function render() {
    MENUS.forEach((name, n) => menus[n].show([...new Set(all.map(({ run }) => run[name]))].sort()));
    const found = all.filter(matches);
    bar.hidden = !all.length;
    list.show(found.slice(0, most), found.length, all.length > 0);
  }

  const view = /** @type {View} */ (h("div.stack", bar, list));
  view.refresh = async () => {
    all = (await get("runs")).sort((a, b) => b.run.started - a.run.started);
    render();
  };
  return view;
}

function matches(/** @type {Listed} */ { run, labels, trouble }) {
  const haystack = [run.name, run.id, run.project, ...labels, ...trouble].join("\n").toLowerCase();
  const hasWords = filters.words.toLowerCase().split(/\s+/).every((word) => haystack.includes(word));
  return hasWords && MENUS.every((name) => [run[name], ""].includes(filters[name]));
}

function table(/** @type {Listed[]} */ runs) {
  const shared = runs.some(({ run }) => run.user !== OWNER);
  const headers = ["Run", "State", "Project", shared && "User", "Ranks", "Started"].filter(Boolean);
  const rows = runs.map(({ run, labels, trouble }) =>
    h("tr",
      h("td", h("a", { href: `#${new URLSearchParams({ user: run.user, id: run.id })}` }, run.name),
        labels.slice(0, 6).map((label) => h("span.tag", label)), run.id !== run.name && h("div.quiet", run.id)),
      h("td", badge(run.state), trouble.map(badge)),
      h("td", run.project),
      shared && h("td", run.user),
      h("td", run.world_size, run.attempts > 1 && h("span.quiet", `, attempt ${run.attempts}`)),
      h("td", run.started ? date(run.started) : ""),
    ),
  );
  return h("div.card.scroll", h("table.runs", h("thead", h("tr", headers.map((name) => h("th", name)))), h("tbody", rows)));
}

function noRuns() {
  return h(
    "div.empty",
    h("h1", "No runs yet"),
    h("p", "Try ", h("code", "ranklog demo"), ", or add this to every rank. The run appears here by itself."),
    h("pre", 'run = ranklog.init(project="digits")\nrun.log({"loss": loss}, step=step)'),
  );
}
