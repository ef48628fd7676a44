// One run: what is wrong first, then its ranks, curves and media, then its settings, files and console.

import { go, partsOf, picked, read } from "./address.js";
import { get } from "./api.js";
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

  const obstacle = region(
    "div.empty",
    /**
     * @param {string} title
     * @param {string} reason
     */
    (title, reason) => title && [h("h1", title), h("p", withCode(reason)), h("a", { href: "#" }, "All runs")],
  );
  const heading = region("div.heading", describeHeading);
  const why = region("section.card.failure", describeWhy);
  const alerts = region("section.card.alerts", describeAlerts);
  const attempts = region("section.card", describeAttempts);
  const backends = region("section.card", describeBackends);
  const [config, summary] = ["Config", "Summary"].map(factsCard);
  const [grid, heat, files, output] = [rankGrid(), heatCard(reference), filesCard(reference), consoleCard(reference)];
  const [report, machines] = [reportCard(reference), machinesCard(reference)];
  const perRank = h("input", {
    type: "checkbox",
    onchange: (event) => (perRank.checked ? picked("each")(event) : go({ each: "", rank: "" })),
  });
  const legend = region(
    "div.legend",
    /** @param {number[]} ranks */
    (ranks) => ranks.map((rank, n) => h("span", swatch(penOf(n)), `rank ${rank}`)),
  );
  const curves = charts({ alone: true, extras: [legend, h("label", perRank, "Per rank")] });
  const galleries = h("div.tiles");
  const showGalleries = keyed(galleries, (key) => gallery(reference, key));
  const rest = region(
    "div",
    /** @param {number} left */
    (left) => moreButton(left, PAGE, "media key", () => ((mostGalleries += PAGE), render())),
  );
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

  function render() {
    content.hidden = !overview;
    if (!overview) return;
    const { run, keys, revision } = overview;
    document.title = `${run.name} · ${run.state} · ranklog`;
    heading.show({ ...run, ranks: [], files: [], stacks: [] }, overview.stop_requested, me);
    why.show(overview.why);
    // Deaths are the cause of an attempt's end, which is told with it, or else the launcher's doing.
    const isTold = run.failure || run.attempts > 1;
    const others = run.alerts.filter(({ kind, active }) => !(kind === "dead" && (active ? run.failure : isTold)));
    alerts.show(
      others.filter(({ active, message }) => !(active && message === overview?.why?.cause)),
      run.stacks,
    );
    attempts.show(overview.attempts);
    grid.show(run.ranks, run.world_size);
    backends.show(run.backends);

    perRank.checked = !!(read("each") || read("rank"));
    const ranks = perRank.checked ? grid.chosen() : [];
    const media = new Map(
      keys.filter((key) => key.kinds.some((kind) => kind !== "number")).map((key) => [key.name, key]),
    );
    const names = wanted([...media.keys()]);
    legend.show(ranks);
    curves.show([{ run: reference, name: run.name, pen: penOf(0), keys, revision }], ranks, names.length > 0);
    showGalleries(names.slice(0, mostGalleries)).forEach((card, n) => card.show([revision, media.get(names[n])]));
    rest.show(names.length - mostGalleries);
    heat.show(overview);
    report.show(overview);
    machines.show(overview);
    config.show(overview.config);
    summary.show(
      overview.summary.map(([key, value]) => [key, value + (run.partial.includes(key) ? " (ranks to come)" : "")]),
    );
    files.show(run.files);
    output.show(overview.lines, run);
  }

  /** Polling goes on behind a run that is missing, so that it shows as soon as it is there. */
  async function refresh() {
    try {
      overview = await get("run", { run: reference });
      obstacle.show("", "");
    } catch (error) {
      const { status, message } = /** @type {Fault} */ (error);
      if (!(status === 404 || (status === 503 && !overview))) throw error;
      overview = undefined;
      if (status === 404) obstacle.show("No such run", `${message}. If it is about to start, it will appear here.`);
      else
        obstacle.show(
          `The run ${partsOf(reference)[1]} cannot be read`,
          `${message}. \`ranklog doctor\` on the daemon's host says more.`,
        );
    }
    if (body.isConnected) render();
  }

  const body = h("div", obstacle, content);
  return Object.assign(body, {
    refresh,
    render,
    dispose: () => void [curves.dispose(), heat.dispose(), machines.dispose(), showGalleries([])],
  });
}

/** @param {string} title */
function factsCard(title) {
  let most = MOST_FACTS;
  /** @type {Entry[]} */
  let all = [];
  const card = region(
    "section.card",
    /**
     * @param {Entry[]} entries
     * @param {number} shown
     */
    (entries, shown) =>
      entries.length > 0 && [
        h("h2", title),
        facts(entries.toSorted(([a], [b]) => byName(a, b)).slice(0, shown)),
        moreButton(entries.length - shown, MOST_FACTS, "key", () => show(all, (most += MOST_FACTS))),
      ],
  );
  const { show } = card;
  return Object.assign(/** @type {HTMLElement} */ (card), {
    /** @param {Entry[]} entries */
    show: (entries) => show((all = entries), most),
  });
}
