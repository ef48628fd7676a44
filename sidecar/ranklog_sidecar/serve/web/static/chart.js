// One key's card. It fetches the curves that have changed, and hands them to its plot.

import { zoomTo } from "./address.js";
import { get } from "./api.js";
import { h, lazily } from "./dom.js";
import { drawingOf } from "./drawing.js";
import { plot } from "./plot.js";
import { brief, count, exact } from "./words.js";

/** @param {string} key @param {boolean} alone @returns {Chart} */
export function chart(key, alone) {
  let /** @type {ChartSource[]} */ sources = [];
  /** @type {ChartView} */ let view;
  const /** @type {Map<Reference, { asked: string, curve: Curve | Trouble }>} */ known = new Map();
  const [latest, note] = [h("span.latest"), h("span.quiet")];
  const waiting = h(
    "span.quiet",
    { hidden: true, title: "The newest step still waits for some ranks." },
    "ranks to come",
  );
  let /** @type {Value | undefined} */ pointedAt;
  const canvas = plot(key, {
    onZoom: (span) => zoomTo(view.axis, span),
    onPoint: (value) => ((pointedAt = value), showLatest()),
  });

  function showLatest() {
    const value = alone ? (pointedAt === undefined ? (sources[0].last.value ?? undefined) : pointedAt) : undefined;
    [latest.textContent, latest.title] = value === undefined ? ["", ""] : [brief(value), exact(value)];
  }

  const card = lazily(
    h("section.card.chart", h("div.row", h("h3", { title: key }, key), note, waiting, latest), canvas),
    async () => {
      const [runs, { axis, window, ranks, smooth }] = [sources, view];
      const drawn = view;
      const query = { key, axis, first: window?.[0], last: window?.[1], rank: ranks, smoothing: smooth, alone };
      const asking = (/** @type {ChartSource} */ source) => JSON.stringify([query, source.revision, source.last]);
      const stale = runs.filter((source) => known.get(source.run)?.asked !== asking(source));
      const answers = stale.length ? await get("curves", { ...query, run: stale.map((source) => source.run) }) : [];
      stale.forEach((source, n) => known.set(source.run, { asked: asking(source), curve: answers[n] }));
      if (!card.isConnected) return;
      const found = runs.map((source) => ({
        source,
        curve: /** @type {Curve | Trouble} */ (known.get(source.run)?.curve),
      }));
      const curves = found.flatMap(({ source, curve }) => ("rows" in curve ? [{ source, curve }] : []));
      const [trouble] = found.flatMap(({ source, curve }) =>
        "error" in curve ? [`${source.name}: ${curve.error}`] : [],
      );
      const reduce = curves.find(({ curve }) => curve.reduce !== "mean")?.curve.reduce;
      const metric = axis.startsWith("key:") && axis.slice(4);
      const lacking = curves.filter(({ curve }) => !curve.rows.length).length;
      const isCut =
        drawn.log &&
        curves.some(({ curve }) => curve.rows.some(([, value]) => typeof value === "number" && value <= 0));
      const notes = [
        trouble,
        reduce,
        metric && `by ${metric}`,
        metric && lacking && `no ${metric} in ${count(lacking, "run")}`,
        isCut && "values ≤ 0 left out",
      ];
      note.textContent = note.title = notes.filter(Boolean).join(" · ");
      canvas.draw(drawingOf(curves, drawn, alone));
    },
  );

  /** @type {Chart["show"]} */
  const show = (given, chosen) => {
    [sources, view] = [given, chosen];
    waiting.hidden = !(alone && given[0].last.partial);
    showLatest();
    card.want(
      [chosen, given.map(({ run, name, pen }) => [run, name, pen])],
      given.map(({ revision, last }) => [revision, last]),
    );
  };
  return Object.assign(card, { show, dispose: canvas.dispose });
}
