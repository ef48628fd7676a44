// The system figures: a chart for each, with a line for each host or GPU, on the same cursor as the curves.

import { read, zoomOn, zoomTo } from "./address.js";
import { get } from "./api.js";
import { penOf, swatch } from "./chosen.js";
import { h, keyed, lazily, region } from "./dom.js";
import { plot } from "./plot.js";
import { brief, count } from "./words.js";

const SAMPLED_EVERY = 10_000;

/** @param {Reference} run */
export function machinesCard(run) {
  const note = h("span.quiet");
  const tiles = h("div.tiles");
  const showCharts = keyed(tiles, machineChart);
  const axis = () => (read("axis") === "time" ? "time" : "step");

  const section = lazily(h("div.stack.machines", h("div.row", h("h2", "Machines"), note), tiles), async () => {
    const [first, last] = zoomOn(axis()) ?? [];
    const found = await get("machines", { run, axis: axis(), first, last });
    const remarks = [found.axis !== axis() && "by running time", found.is_thinned && "zoom in for every sample"];
    note.textContent = remarks.filter(Boolean).join(" · ");
    showCharts(found.charts.map(({ title }) => title)).forEach((card, n) => card.show(found.charts[n], found.axis));
  });

  /** @param {Overview} overview */
  function show({ run: detail, has_system, revision }) {
    section.hidden = !has_system;
    const version = detail.state === "running" ? Math.floor(Date.now() / SAMPLED_EVERY) : revision;
    section.want([axis(), read("zoom")], version);
  }

  return Object.assign(section, { show, dispose: () => void showCharts([]) });
}

/** @param {string} title */
function machineChart(title) {
  let axis = "step";
  /** @type {number | undefined} */
  let last;
  const latest = h("span.latest");
  const legend = region(
    "div.legend",
    /**
     * @param {string[]} names
     * @param {number} leftOut
     */
    (names, leftOut) => [
      names.map((name, n) => h("span", swatch(penOf(n)), name)),
      leftOut > 0 && h("span.quiet", `and ${count(leftOut, "lower line")}`),
    ],
  );
  /** @param {Value | undefined} value */
  const onPoint = (value) => (latest.textContent = last === undefined ? "" : brief(value ?? last));
  const canvas = plot(title, { onZoom: (span) => zoomTo(axis, span), onPoint });

  /**
   * @param {MachineChart} chart
   * @param {string} givenAxis
   */
  function show(chart, givenAxis) {
    axis = givenAxis;
    last = chart.lines.length === 1 ? chart.lines[0][1].at(-1)?.[1] : undefined;
    /** @type {Line[]} */
    const lines = chart.lines.map(([name, points], n) => ({ name, points, pen: penOf(n), role: "main" }));
    canvas.draw({ axis, window: zoomOn(axis), log: false, lines, band: [], faults: [], dividers: [], bars: [] });
    legend.show(
      lines.map(({ name }) => name),
      chart.left_out,
    );
    onPoint(undefined);
  }

  const card = h("section.card.chart", h("div.row", h("h3", title), latest), canvas, legend);
  return Object.assign(card, { show, dispose: canvas.dispose });
}
