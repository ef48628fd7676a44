// The card of one key: a heading over a plot. The key's values reach the screen in these stages:
//
//   lazily.js   decides when to fetch: only while the card is on screen
//   curves.js   fetches the key's curves from the daemon, one for each run
//   drawing.js  turns the curves into a drawing, which lists the lines and marks to show
//   plot.js     shows the drawing, and follows the mouse and the keyboard
//   frame.js    gives the plot its axes and its canvas, with uPlot
//   paint.js    puts the lines and marks on that canvas
//
// A zoom goes round the same way. It changes the URL, charts.js calls `show`, and that span is fetched.
//
// The types that the comments name are in tests/page/page.d.ts, and those of the daemon's answers in daemon.d.ts there.

import { zoomTo } from "./address.js";
import { CurveCache } from "./curves.js";
import { h } from "./dom.js";
import { drawingOf } from "./drawing.js";
import { lazily } from "./lazily.js";
import { Plot } from "./plot.js";
import { longName } from "./widgets.js";
import { brief, count, exact, keyIn } from "./words.js";

/**
 * @param {string} key
 * @param {boolean} isSingleRun whether it is on one run's own page, where it also shows the latest value
 * @returns {Chart}
 */
export function chart(key, isSingleRun) {
  /** @type {ChartSource[]} */
  let sources = [];
  /** @type {ChartView} */
  let view;
  /** @type {Value | undefined} It is undefined while there is no cursor. Null is a value, and means NaN. */
  let valueAtCursor;

  const cache = new CurveCache(key, isSingleRun);
  const plot = new Plot(key, { onZoom: (span) => zoomTo(view.axis, span), onCursor });
  const note = h("span.quiet");
  const headline = h("span.latest");
  const waiting = h("span.quiet", { hidden: true }, "ranks to come");
  waiting.title = "The newest step still waits for some ranks.";
  const heading = h("div.row", h("h3", { title: key }, longName(key)), note, waiting, headline);
  const card = lazily(h("section.card.chart", heading, plot.element), fetchAndDraw);

  /** @type {Chart["show"]} */
  function show(newSources, newView) {
    sources = newSources;
    view = newView;
    waiting.hidden = !(isSingleRun && sources[0].keyInfo.partial);
    showHeadline();
    // While the card is on screen, a new choice calls `fetchAndDraw` at once, and new data at a slower pace.
    const choice = [view, sources.map(({ run, name, pen }) => [run, name, pen])];
    const dataVersion = sources.map(({ revision, keyInfo }) => [revision, keyInfo]);
    card.updateFor({ choice, dataVersion });
  }

  /** Tells whether every run could be read. */
  async function fetchAndDraw() {
    const requestedView = view; // `show` may replace `view` while the daemon answers.
    const { curves, errors } = await cache.fetch(sources, requestedView);
    if (!card.isConnected) return true;
    const firstError = errors.slice(0, 1); // The heading has room for only one.
    const remarks = [...firstError, ...remarksOn(curves, requestedView)].join(" · ");
    note.textContent = remarks;
    note.title = remarks;
    plot.draw(drawingOf(curves, requestedView, isSingleRun));
    return errors.length === 0;
  }

  /** @param {Value | undefined} value */
  function onCursor(value) {
    valueAtCursor = value;
    showHeadline();
  }

  /** The heading shows the value at the cursor, or else the latest one. */
  function showHeadline() {
    if (!isSingleRun) return;
    const latest = sources[0].keyInfo.value ?? undefined;
    const value = valueAtCursor === undefined ? latest : valueAtCursor;
    headline.textContent = value === undefined ? "" : brief(value);
    headline.title = value === undefined ? "" : exact(value);
  }

  return Object.assign(card, { show, dispose: () => plot.dispose() });
}

/**
 * What a reader must know in order not to misread the chart.
 * @param {RunCurve[]} curves
 * @param {ChartView} view
 */
function remarksOn(curves, view) {
  const remarks = [];
  const reductions = [...new Set(curves.map(({ curve }) => curve.reduce))].sort();
  if (reductions.length > 1) remarks.push(`the runs differ: ${reductions.join(", ")}`);
  else remarks.push(...reductions.filter((reduction) => reduction !== "mean")); // The default needs no remark.

  const axisKey = keyIn(view.axis);
  if (axisKey) {
    remarks.push(`by ${axisKey}`);
    const lacking = curves.filter(({ curve }) => !curve.rows.length).length;
    if (lacking) remarks.push(`no ${axisKey} in ${count(lacking, "run")}`);
  }

  if (view.log && curves.some(hasZeroOrLess)) remarks.push("values ≤ 0 left out");
  return remarks;
}

/** @param {RunCurve} runCurve */
function hasZeroOrLess({ curve }) {
  const points = [...curve.rows, ...Object.values(curve.ranks).flatMap((line) => line ?? [])];
  return points.some(([, y]) => typeof y === "number" && y <= 0);
}
