// The system figures: a chart for each, with a line for each host or GPU, on the same cursor as the curves.

import { read, zoomOn, zoomTo } from "./address.js";
import { get } from "./api.js";
import { penOf, swatch } from "./chosen.js";
import { h, keyed, region } from "./dom.js";
import { emptyDrawing } from "./drawing.js";
import { lazily } from "./lazily.js";
import { Plot } from "./plot.js";
import { brief, count } from "./words.js";

const SAMPLED_EVERY_MS = 10_000;

/** @param {Reference} run */
export function machinesCard(run) {
  const note = h("span.quiet");
  const tiles = h("div.tiles");
  const showCharts = keyed(tiles, machineChart);
  const axis = () => (read("axis") === "time" ? "time" : "step");
  const heading = h("div.row", h("h2", "Machines"), note);
  const section = lazily(h("div.stack.machines", heading, tiles), fetchAndDraw);

  async function fetchAndDraw() {
    const [first, last] = zoomOn(axis()) ?? [];
    const found = await get("machines", { run, axis: axis(), first, last });
    const remarks = [found.axis !== axis() && "by running time", found.is_thinned && "zoom in for every sample"];
    note.textContent = remarks.filter(Boolean).join(" · ");
    const cards = showCharts(found.charts.map(({ title }) => title));
    for (const [n, card] of cards.entries()) card.show(found.charts[n], found.axis);
  }

  /** @param {Overview} overview */
  function show({ run: detail, has_system, revision }) {
    section.hidden = !has_system;
    const dataVersion = detail.state === "running" ? Math.floor(Date.now() / SAMPLED_EVERY_MS) : revision;
    section.updateFor({ choice: [axis(), read("zoom")], dataVersion });
  }

  function dispose() {
    showCharts([]);
  }

  return Object.assign(section, { show, dispose });
}

/** @param {string} title */
function machineChart(title) {
  let axis = "step";
  /** @type {number | undefined} Only a chart of one line has one. */
  let latest;
  const figure = h("span.latest");
  const legend = region("div.legend", describeLegend);
  const plot = new Plot(title, { onZoom: (span) => zoomTo(axis, span), onCursor: showFigure });

  /**
   * @param {MachineChart} chart
   * @param {string} givenAxis
   */
  function show(chart, givenAxis) {
    axis = givenAxis;
    latest = latestOf(chart);
    const drawing = emptyDrawing(axis, zoomOn(axis));
    drawing.lines = chart.lines.map(([name, points], n) => ({ name, points, pen: penOf(n), role: "main" }));
    plot.draw(drawing);
    const names = chart.lines.map(([name]) => name);
    legend.show(names, chart.left_out);
    showFigure(undefined);
  }

  /** @param {Value | undefined} valueAtCursor */
  function showFigure(valueAtCursor) {
    figure.textContent = latest === undefined ? "" : brief(valueAtCursor ?? latest);
  }

  const card = h("section.card.chart", h("div.row", h("h3", title), figure), plot.element, legend);
  return Object.assign(card, { show, dispose: () => plot.dispose() });
}

/** @param {MachineChart} chart */
function latestOf({ lines }) {
  if (lines.length !== 1) return undefined;
  const [, points] = lines[0];
  return points.at(-1)?.[1];
}

/**
 * @param {string[]} names
 * @param {number} leftOut
 */
function describeLegend(names, leftOut) {
  const entries = names.map((name, n) => h("span", swatch(penOf(n)), name));
  return [entries, leftOut > 0 && h("span.quiet", `and ${count(leftOut, "lower line")}`)];
}
