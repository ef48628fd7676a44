// One run: what is wrong first, then its ranks, curves and media, then its settings.

import { get } from "./api.js";
import { chart } from "./chart.js";
import { badge, count, date, facts, h, keyed, nameRanks, region, text } from "./dom.js";
import { gallery } from "./media.js";
import { rankGrid } from "./rank-grid.js";

const PAGE = 24;
const MOST_ALERTS = 5;
const MOST_FACTS = 500;

export function runPage(/** @type {Place} */ place) {
  let /** @type {Overview} */ overview;
  let most = PAGE;

  const top = region("div", heading);
  const failure = region("section.card.failure", describeFailure);
  const alerts = region("section.card.alerts", describeAlerts);
  const backends = region("section.card", describeBackends);
  const files = region("section.card.files", describeFiles);
  const [config, summary] = ["Config", "Summary"].map((title) =>
    region("section.card", (/** @type {Entry[]} */ entries) => entries.length > 0 && [
      h("h2", title),
      facts(entries.slice(0, MOST_FACTS)),
      entries.length > MOST_FACTS && h("p.quiet", `${entries.length - MOST_FACTS} more are in `, h("code", "ranklog show")),
    ]),
  );

  const perRank = h("input", { type: "checkbox", onchange: render });
  const logScale = h("input", { type: "checkbox", onchange: render });
  const search = h("input", { type: "search", placeholder: "Filter keys", ariaLabel: "Filter keys", oninput: render });
  const grid = rankGrid((any) => ((perRank.checked = any), render()));
  const legend = region("div.legend", (/** @type {number[]} */ ranks) => ranks.map((rank, n) => h(`span.line-${n % 8}`, `rank ${rank}`)));
  const controls = h("div.row", h("h2", "Curves"), legend, h("label", perRank, "Per rank"), h("label", logScale, "Log scale"), search);
  const [charts, galleries] = [h("div.tiles"), h("div.tiles")];
  const showCharts = keyed(charts, ({ name }) => chart(place, name));
  const showGalleries = keyed(galleries, ({ name }) => gallery(place, name));
  const rest = region("div", (/** @type {number} */ left, /** @type {boolean} */ any, /** @type {boolean} */ running) => {
    if (!any) return h("p.card.empty", running ? "Nothing is logged yet. Curves appear here as values arrive." : "This run logged no values.");
    return left > 0 && h("button", { onclick: () => ((most += PAGE), render()) }, count(left, "more key"));
  });

  function render() {
    const { run, keys, headline, revision } = overview;
    const step = keys.length ? keys.reduce((last, key) => Math.max(last, key.step), -Infinity) : null;
    document.title = `${run.name} · ${run.state} · ranklog`;
    top.show(pick(run, ["name", "id", "project", "state", "world_size", "attempts", "started", "tags", "notes", "dropped"]), step);
    failure.show(run.failure, headline);
    // Beside a failure, the deaths are its cause or the launcher's doing.
    alerts.show(run.alerts.filter((alert) => !(alert.kind === "dead" && alert.active && run.failure)), run.stacks);
    grid.show(run.ranks, run.world_size);
    backends.show(run.backends);

    const ranks = perRank.checked ? grid.chosen() : [];
    legend.show(ranks);
    const wanted = keys.filter((key) => key.name.toLowerCase().includes(search.value.trim().toLowerCase()));
    const [numbers, media] = ["number", "media"].map((kind) => wanted.filter((key) => key.kind === kind));
    showCharts(numbers.slice(0, most)).forEach((each, n) => each.show(numbers[n], revision, ranks, logScale.checked));
    showGalleries(media.slice(0, most)).forEach((each, n) => each.show(media[n], revision));
    rest.show(Math.max(0, numbers.length - most) + Math.max(0, media.length - most), keys.length > 0, run.state === "running");
    controls.hidden = !keys.length;

    const isMedia = new Set(keys.filter((key) => key.kind === "media").map((key) => key.name));
    config.show(flatten(run.config));
    summary.show(Object.entries(run.summary).filter(([key]) => !isMedia.has(key))
      .map(([key, value]) => [key, text(value) + (run.partial.includes(key) ? " (ranks to come)" : "")]));
    files.show(run.files);
  }

  const body = /** @type {View} */ (h("div.stack", { hidden: true }, top, failure, alerts, h("div.pair", grid, backends), controls, charts, galleries, rest, h("div.tiles", config, summary), files));
  body.refresh = async () => {
    overview = await get("run", place);
    if (!body.isConnected) return;
    body.hidden = false;
    render();
  };
  body.dispose = () => [showCharts([]), showGalleries([])];
  return body;
}

/** @template T @template {keyof T} K @param {T} object @param {K[]} names */
const pick = (object, names) => /** @type {Pick<T, K>} */ (Object.fromEntries(names.map((name) => [name, object[name]])));

/** @param {JsonObject} config @returns {Entry[]} */
function flatten(config, prefix = "") {
  return Object.entries(config).flatMap(([key, value]) =>
    value?.constructor === Object && Object.keys(value).length
      ? flatten(/** @type {JsonObject} */ (value), `${prefix}${key}.`)
      : [[prefix + key, typeof value === "string" ? value : JSON.stringify(value)]],
  );
}

/** @param {Heading} run @param {number | null} step */
function heading(run, step) {
  const parts = [run.project, run.id, count(run.world_size, "rank"), run.attempts > 1 && `attempt ${run.attempts}`,
    step !== null && `step ${step.toLocaleString("en")}`, `started ${date(run.started)}`];
  const dropped = Object.entries(run.dropped).map(([reason, number]) => `${number} (${reason})`);
  return [
    h("h1", run.name, badge(run.state), run.tags.map((tag) => h("span.tag", tag))),
    h("p.quiet", parts.filter(Boolean).join(" · ")),
    run.notes && h("p", run.notes),
    dropped.length > 0 && h("p.refusal", `Dropped values: ${dropped.join(", ")}`),
  ];
}

function describeFiles(/** @type {FileView[]} */ files) {
  const rows = files.slice(-MOST_FACTS).map((file) =>
    h("tr", [file.name, file.type, `v${file.version}`, file.aliases.join(", "), file.step, file.rank, file.size.toLocaleString("en"),
      h("code", { title: file.sha256 }, file.sha256.slice(0, 12)),
      flatten(file.metadata).map(([key, value]) => `${key}=${value}`).join(", ")].map((cell) => h("td", cell))),
  );
  const columns = ["Name", "Type", "Version", "Aliases", "Step", "Rank", "Bytes", "SHA-256", "Metadata"];
  return files.length > 0 && [
    h("h2", "Files"),
    h("div.scroll", h("table", h("thead", h("tr", columns.map((name) => h("th", name)))), h("tbody", rows))),
    files.length > MOST_FACTS && h("p.quiet", `${files.length - MOST_FACTS} earlier ones are in `, h("code", "ranklog show")),
  ];
}

/** @param {Failure | null} failure @param {string | null} headline */
function describeFailure(failure, headline) {
  return failure && [h("h2", headline), failure.message.includes("\n") && h("pre", failure.message)];
}

/** @param {Alert[]} alerts @param {StackView[]} stacks */
function describeAlerts(alerts, stacks) {
  const places = stacks.filter((stack) => stack.frames.length).map((stack) =>
    h("details", h("summary", withCode(`${nameRanks(stack.ranks)} ${stack.place}`)),
      h("pre", stack.frames.map(([file, line, name]) => `File "${file}", line ${line}, in ${name}`).join("\n"))),
  );
  const lines = alerts.toReversed().sort((a, b) => Number(b.active) - Number(a.active)).map((alert) =>
    h(alert.active ? "div.alert" : "div.alert.cleared", badge(alert.kind),
      h("div", withCode(alert.message), alert.active ? alert.kind === "stalled" && places.splice(0) : " (cleared)")),
  );
  const more = lines.slice(MOST_ALERTS);
  return [lines.slice(0, MOST_ALERTS), more.length > 0 && h("details", h("summary", count(more.length, "more alert")), more)];
}

const withCode = (/** @type {string} */ message) => message.split("`").map((part, n) => (n % 2 ? h("code", part) : part));

function describeBackends(/** @type {RunDetail["backends"]} */ backends) {
  const lines = Object.entries(backends).map(([name, backend]) => {
    const link = backend.url && /^https?:\/\//.test(backend.url) && h("a", { href: backend.url, target: "_blank", rel: "noreferrer" }, "Open ↗");
    const thinned = backend.thinned ? `, ${backend.thinned.toLocaleString("en")} thinned` : "";
    return h(
      "div.backend",
      h("div.row", h("strong", name), badge(backend.state), h("span.quiet", `${backend.pending.toLocaleString("en")} pending${thinned}`), link),
      backend.offline && h("div.quiet", backend.url ?? "Offline: its files are built when the run ends."),
      backend.error && h("div.refusal", withCode(backend.error)),
      backend.last_refusal && h("div.refusal", `Left out: ${backend.last_refusal}`),
    );
  });
  return [h("h2", "Backends"), lines.length ? lines : h("p.quiet", "None. The run is in the local journal only.")];
}
