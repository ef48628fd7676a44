// One run: what is wrong first, then its ranks, curves and media, then its settings, files and console.

import { go, partsOf, read } from "./address.js";
import { DaemonError, get, STATUS } from "./api.js";
import { charts, wanted } from "./charts.js";
import { penOf, swatch } from "./chosen.js";
import { consoleCard } from "./console.js";
import { h, keyed, region } from "./dom.js";
import { filesCard } from "./files.js";
import { heatCard } from "./heat.js";
import { machinesCard } from "./machines.js";
import { reportCard } from "./report.js";
import { gallery } from "./media.js";
import { facts, moreButton, withCode } from "./widgets.js";
import { rankGrid } from "./rank-grid.js";
import { describeBackends, describeHeading } from "./run-facts.js";
import { describeAlerts, describeAttempts, describeWhy } from "./trouble.js";
import { byName } from "./words.js";

const PAGE = 24;
const MOST_FACTS = 200;

/**
 * @param {Reference} reference
 * @param {Me} me
 */
export function runPage(reference, me) {
  /** @type {Overview | undefined} */
  let overview;
  let mostGalleries = PAGE;

  const obstacle = region("div.empty", describeObstacle);
  const heading = region("div.heading", describeHeading);
  const why = region("section.card.failure", describeWhy);
  const alerts = region("section.card.alerts", describeAlerts);
  const attempts = region("section.card", describeAttempts);
  const backends = region("section.card", describeBackends);
  const config = factsCard("Config");
  const summary = factsCard("Summary");
  const grid = rankGrid();
  const heat = heatCard(reference);
  const files = filesCard(reference);
  const output = consoleCard(reference);
  const report = reportCard(reference);
  const machines = machinesCard(reference);
  const perRank = h("input", { type: "checkbox", onchange: onPerRank });
  const legend = region("div.legend", describeLegend);
  const curves = charts({ isSingleRun: true, extras: [legend, h("label", perRank, "Per rank")] });
  const galleries = h("div.tiles");
  const showGalleries = keyed(galleries, (key) => gallery(reference, key));
  const rest = region("div", describeRest);
  const content = h(
    "div.stack",
    { hidden: true },
    heading,
    why,
    alerts,
    attempts,
    h("div.pair", grid, backends),
    report,
    curves,
    galleries,
    rest,
    heat,
    machines,
    h("div.tiles.filled", config, summary),
    files,
    output,
  );
  const body = h("div", obstacle, content);

  function render() {
    content.hidden = !overview;
    if (!overview) return;
    const { run } = overview;
    document.title = `${run.name} · ${run.state} · ranklog`;
    // The heading needs none of the long lists, which would be compared with every poll.
    heading.show({ ...run, ranks: [], files: [], stacks: [] }, overview.stop_requested, me);
    why.show(overview.why);
    alerts.show(untoldAlerts(overview), run.stacks);
    attempts.show(overview.attempts);
    grid.show(run.ranks, run.world_size);
    backends.show(run.backends);
    renderKeys(overview);
    heat.show(overview);
    report.show(overview);
    machines.show(overview);
    config.show(overview.config);
    summary.show(summaryOf(overview));
    files.show(run.files);
    output.show(overview.lines, run);
  }

  /**
   * The curves and the galleries, which share one filter.
   * @param {Overview} shown
   */
  function renderKeys({ run, keys, revision }) {
    perRank.checked = Boolean(read("each") || read("rank"));
    const ranks = perRank.checked ? grid.chosen() : [];
    const mediaKeys = keys.filter((key) => key.kinds.some((kind) => kind !== "number"));
    const media = new Map(mediaKeys.map((key) => [key.name, key]));
    const names = wanted([...media.keys()]);
    legend.show(ranks);
    const source = { run: reference, name: run.name, pen: penOf(0), keys, revision };
    curves.show([source], ranks, names.length > 0);
    const cards = showGalleries(names.slice(0, mostGalleries));
    for (const [n, card] of cards.entries()) card.show([revision, media.get(names[n])]);
    rest.show(names.length - mostGalleries);
  }

  /** Polling goes on behind a run that is missing, so that it shows as soon as it is there. */
  async function refresh() {
    try {
      overview = await get("run", { run: reference });
      obstacle.show("", "");
    } catch (error) {
      if (!(error instanceof DaemonError)) throw error;
      if (error.status === STATUS.notFound) {
        overview = undefined;
        obstacle.show("No such run", `${error.message}. If it is about to start, it will appear here.`);
      } else if (error.status === STATUS.unavailable && !overview) {
        const [, id] = partsOf(reference);
        const reason = `${error.message}. \`ranklog doctor\` on the daemon's host says more.`;
        obstacle.show(`The run ${id} cannot be read`, reason);
      } else {
        throw error;
      }
    }
    if (body.isConnected) render();
  }

  function onPerRank() {
    if (perRank.checked) go({ each: "1" });
    else go({ each: "", rank: "" });
  }

  /** @param {number} left */
  function describeRest(left) {
    return moreButton(left, PAGE, "media key", () => {
      mostGalleries += PAGE;
      render();
    });
  }

  function dispose() {
    curves.dispose();
    heat.dispose();
    machines.dispose();
    showGalleries([]);
  }

  return Object.assign(body, { refresh, render, dispose });
}

/**
 * @param {string} title
 * @param {string} reason
 */
function describeObstacle(title, reason) {
  if (!title) return false;
  return [h("h1", title), h("p", withCode(reason)), h("a", { href: "#" }, "All runs")];
}

/** @param {number[]} ranks */
const describeLegend = (ranks) => ranks.map((rank, n) => h("span", swatch(penOf(n)), `rank ${rank}`));

/**
 * The alerts that no other card tells of.
 * @param {Overview} overview
 */
function untoldAlerts({ run, why }) {
  /** @param {Alert} alert */
  function isTold({ kind, active, message }) {
    if (active && message === why?.cause) return true;
    if (kind !== "dead") return false;
    // Deaths are the cause of an attempt's end, which is told with it, or else the launcher's doing.
    const isOfEarlierAttempt = !active && run.attempts > 1;
    return Boolean(run.failure) || isOfEarlierAttempt;
  }
  return run.alerts.filter((each) => !isTold(each));
}

/**
 * @param {Overview} overview
 * @returns {Entry[]}
 */
function summaryOf({ run, summary }) {
  return summary.map(([key, value]) => [key, run.partial.includes(key) ? `${value} (ranks to come)` : value]);
}

/**
 * @param {string} title
 * @returns {Region<[entries: Entry[]]>}
 */
function factsCard(title) {
  let most = MOST_FACTS;
  /** @type {Entry[]} */
  let all = [];
  const card = region("section.card", describeFacts);
  const showPage = card.show; // The card's own `show` takes its place below.

  /** @param {Entry[]} entries */
  function show(entries) {
    all = entries;
    showPage(all, most);
  }

  function showMore() {
    most += MOST_FACTS;
    showPage(all, most);
  }

  /**
   * @param {Entry[]} entries
   * @param {number} shown
   */
  function describeFacts(entries, shown) {
    if (!entries.length) return false;
    const sorted = entries.toSorted(([a], [b]) => byName(a, b));
    const more = moreButton(entries.length - shown, MOST_FACTS, "key", showMore);
    return [h("h2", title), facts(sorted.slice(0, shown)), more];
  }

  return Object.assign(card, { show });
}
