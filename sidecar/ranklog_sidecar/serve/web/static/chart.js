// One key's curve, with the band between its ranks. Plotly reads strings as markup, so it is given only numbers.

import { get } from "./api.js";
import { h, lazily, text } from "./dom.js";

const /** @type {Partial<Plotly.Config>} */ OPTIONS = { displayModeBar: false, responsive: true, showTips: false, doubleClick: "autosize" };
let /** @type {Promise<unknown> | undefined} */ loading;

export function loadCharts() {
  return (loading ??= new Promise((onload, onerror) => document.head.append(h("script", { src: "ui/plotly.js", onload, onerror }))));
}

/** @param {Place} run @param {string} key */
export function chart(run, key) {
  let /** @type {number[]} */ ranks, /** @type {boolean} */ logScale, /** @type {Steps | undefined} */ range, /** @type {unknown} */ listening;
  let /** @type {unknown[]} */ version = [];
  const plot = /** @type {HTMLDivElement & Plotly.PlotlyHTMLElement} */ (h("div.plot"));
  const [latest, note] = [h("span.latest"), h("span.quiet")];
  const waiting = h("span.quiet", { hidden: true, title: "The newest step still waits for some ranks." }, "ranks to come");
  const card = /** @type {Chart} */ (h("section.card.chart", h("div.row", h("h3", { title: key }, key), note, waiting, latest), plot));

  lazily(card, async () => {
    const [curve] = await Promise.all([get("curve", { ...run, key, rank: ranks, ...range }), loadCharts()]);
    if (!card.isConnected) return;
    note.textContent = [curve.reduce !== "mean" && curve.reduce, range && "double-click to zoom out"].filter(Boolean).join(" · ");
    await Plotly.react(plot, traces(curve, ranks), layout(curve, logScale), OPTIONS);
    listening ??= plot.on("plotly_relayout", zoom) ?? true;
  });

  function zoom(/** @type {Plotly.PlotRelayoutEvent} */ change) {
    const [first, last] = [change["xaxis.range[0]"], change["xaxis.range[1]"]];
    if (first === undefined && !change["xaxis.autorange"]) return;
    range = first === undefined || last === undefined ? undefined : { first: Math.floor(first), last: Math.ceil(last) };
    card.want(version, range);
  }

  card.show = (last, revision, chosen, logarithmic) => {
    [ranks, logScale] = [chosen, logarithmic];
    latest.textContent = last.value === null ? "" : text(last.value);
    waiting.hidden = !last.partial;
    card.want((version = [last, revision, ranks, logScale]), range);
  };
  card.dispose = () => listening && Plotly.purge(plot);
  return card;
}

const colour = (/** @type {string} */ name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);
const finite = (/** @type {Point[1]} */ value) => (typeof value === "number" ? value : null); // NaN and infinities come as strings

/** @param {Curve} curve @param {number[]} ranks */
function traces({ rows, ranks: own, reduce }, ranks) {
  /** @param {(Point | ChartRow)[]} rows @param {number} n */
  const column = (rows, n) => rows.map((row) => finite(row[n]));
  const dotted = rows.length < 30 ? "lines+markers" : "lines";
  /** @type {(rows: (Point | ChartRow)[], name: string, shade: string, width: number) => Partial<Plotly.PlotData>} */
  const line = (rows, name, shade, width) => ({
    x: column(rows, 0), y: column(rows, 1), name, mode: dotted, marker: { size: 4 }, line: { color: shade, width },
  });
  const /** @type {Plotly.Data[]} */ result = [];
  const banded = rows.filter((row) => finite(row[2]) !== null && finite(row[3]) !== null);
  if (banded.length && reduce !== "sum" && !ranks.length) {
    /** @type {(n: number, name: string) => Partial<Plotly.PlotData>} */
    const edge = (n, name) => ({ x: column(banded, 0), y: column(banded, n), name, mode: "lines", line: { width: 0, color: colour("band") } });
    result.push(edge(2, "lowest rank"), { ...edge(3, "highest rank"), fill: "tonexty", fillcolor: colour("band") });
  }
  ranks.forEach((rank, n) => result.push(line(own[rank] ?? [], `rank ${rank}`, colour(`line-${n % 8}`), 1.2))); // the reply lacks a rank chosen meanwhile
  if (!(ranks.length && reduce === "sum")) result.push(line(rows, reduce, colour(ranks.length ? "ink" : "accent"), 1.6));
  return result;
}

/** @param {Pick<Curve, "rows">} curve @param {boolean} logScale @returns {Partial<Plotly.Layout>} */
function layout({ rows }, logScale) {
  const axis = { gridcolor: colour("rule"), linecolor: colour("rule"), zeroline: false };
  const nonFinite = rows.filter((row, n) => finite(row[1]) === null && (n === 0 || finite(rows[n - 1][1]) !== null));
  return {
    uirevision: "kept",
    margin: { l: 46, r: 10, t: 6, b: 24 },
    font: { family: "system-ui, sans-serif", size: 11, color: colour("quiet") },
    paper_bgcolor: "transparent",
    plot_bgcolor: "transparent",
    showlegend: false,
    hovermode: "x unified",
    hoverlabel: { bgcolor: colour("card"), bordercolor: colour("rule"), font: { color: colour("ink") } },
    xaxis: { ...axis, hoverformat: ",d", showgrid: false, showline: true, spikethickness: 1 },
    yaxis: { ...axis, hoverformat: ".5~g", exponentformat: "SI", fixedrange: true, type: logScale ? "log" : "linear" },
    shapes: nonFinite.slice(0, 20).map(([step]) => ({
      type: "line", x0: step, x1: step, yref: "paper", y0: 0, y1: 1, line: { color: colour("bad"), width: 1.5, dash: "dot" },
    })),
  };
}

/** For a logged histogram. @param {HTMLElement} element @param {number[]} counts @param {number[]} edges */
export async function drawBars(element, counts, edges) {
  await loadCharts();
  const widths = counts.map((_, n) => edges[n + 1] - edges[n]);
  const /** @type {Plotly.Data} */ bars = { type: "bar", x: counts.map((_, n) => edges[n] + widths[n] / 2), y: counts.map(Number), width: widths, marker: { color: colour("accent") } };
  await Plotly.react(element, [bars], layout({ rows: [] }, false), { staticPlot: true });
}
