// One key's card. It fetches the curves that have changed, and hands them to its plot.

import { zoomTo } from "./address.js";
import { get } from "./api.js";
import { h, lazily } from "./dom.js";
import { drawingOf } from "./drawing.js";
import { plot } from "./plot.js";
import { longName } from "./widgets.js";
import { brief, count, exact } from "./words.js";

/**
 * @param {string} key
 * @param {boolean} alone on the page of one run, where it also shows the latest value
 * @returns {Chart}
 */
export function chart(key, alone) {
  /** @type {ChartSource[]} */
  let sources = [];
  /** @type {ChartView} */
  let view;
  /** @type {Value | undefined} */
  let pointedAt;
  const fetchCurves = curvesOf(key, alone);

  const note = h("span.quiet");
  const latest = h("span.latest");
  const waiting = h(
    "span.quiet",
    { hidden: true, title: "The newest step still waits for some ranks." },
    "ranks to come",
  );
  const heading = h("div.row", h("h3", { title: key }, longName(key)), note, waiting, latest);
  const canvas = plot(key, { onZoom: (span) => zoomTo(view.axis, span), onPoint });
  const card = lazily(h("section.card.chart", heading, canvas), redraw);

  /** @param {Value | undefined} value */
  function onPoint(value) {
    pointedAt = value;
    showLatest();
  }

  /** The value under the pointer, or else the last one. */
  function showLatest() {
    if (!alone) return;
    const value = pointedAt === undefined ? (sources[0].last.value ?? undefined) : pointedAt;
    latest.textContent = value === undefined ? "" : brief(value);
    latest.title = value === undefined ? "" : exact(value);
  }

  async function redraw() {
    const drawn = view; // `show` may be called again while the daemon answers
    const { curves, troubles } = await fetchCurves(sources, drawn);
    if (!card.isConnected) return;
    note.textContent = note.title = [...troubles.slice(0, 1), ...remarksOn(curves, drawn)].join(" · ");
    canvas.draw(drawingOf(curves, drawn, alone));
  }

  /** @type {Chart["show"]} */
  function show(newSources, newView) {
    sources = newSources;
    view = newView;
    waiting.hidden = !(alone && sources[0].last.partial);
    showLatest();
    const choice = [view, sources.map(({ run, name, pen }) => [run, name, pen])];
    const version = sources.map(({ revision, last }) => [revision, last]);
    card.want(choice, version);
  }

  return Object.assign(card, { show, dispose: canvas.dispose });
}

/**
 * Gives a function that fetches one key's curves. It asks the daemon only for those that may have changed.
 * @param {string} key
 * @param {boolean} alone
 */
function curvesOf(key, alone) {
  /** @type {Map<Reference, { asked: string, curve: Curve | Trouble }>} */
  const known = new Map();

  /**
   * @param {ChartSource[]} sources
   * @param {ChartView} view
   */
  return async function fetchCurves(sources, { axis, window, ranks, smooth }) {
    const query = { key, axis, first: window?.[0], last: window?.[1], rank: ranks, smoothing: smooth, alone };
    /** @param {ChartSource} source */
    const question = (source) => JSON.stringify([query, source.revision, source.last]);
    const stale = sources.filter((source) => known.get(source.run)?.asked !== question(source));
    if (stale.length) {
      const answers = await get("curves", { ...query, run: stale.map((source) => source.run) });
      stale.forEach((source, n) => known.set(source.run, { asked: question(source), curve: answers[n] }));
    }

    const curves = [];
    const troubles = [];
    for (const source of sources) {
      const curve = known.get(source.run)?.curve;
      if (curve && "rows" in curve) curves.push({ source, curve });
      else if (curve) troubles.push(`${source.name}: ${curve.error}`);
    }
    return { curves, troubles };
  };
}

/**
 * What a reader must know in order not to misread the chart.
 * @param {{ curve: Curve }[]} curves
 * @param {ChartView} view
 */
function remarksOn(curves, view) {
  const remarks = [];
  const reduction = curves.find(({ curve }) => curve.reduce !== "mean")?.curve.reduce;
  if (reduction) remarks.push(reduction);

  const metric = view.axis.startsWith("key:") ? view.axis.slice("key:".length) : "";
  if (metric) {
    remarks.push(`by ${metric}`);
    const lacking = curves.filter(({ curve }) => !curve.rows.length).length;
    if (lacking) remarks.push(`no ${metric} in ${count(lacking, "run")}`);
  }

  const isCut = view.log && curves.some(({ curve }) => curve.rows.some(([, y]) => typeof y === "number" && y <= 0));
  if (isCut) remarks.push("values ≤ 0 left out");
  return remarks;
}
