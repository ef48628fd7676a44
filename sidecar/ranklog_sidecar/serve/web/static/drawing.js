// Turns the daemon's curves into lines to draw. It touches no element.

import { penOf } from "./chosen.js";

/** @param {Value | undefined} value */
const isNumber = (value) => typeof value === "number";

/**
 * @param {{ source: ChartSource, curve: Curve }[]} curves
 * @param {ChartView} view
 * @param {boolean} alone
 * @returns {Drawing}
 */
export function drawingOf(curves, { axis, window, ranks, smooth, log }, alone) {
  /** @type {Drawing} */
  const drawing = { axis, window, log, lines: [], band: [], faults: [], dividers: [], bars: [] };
  for (const { source, curve } of curves) {
    const pen = alone ? { colour: ranks.length ? "ink" : "accent", dashed: false } : source.pen;
    for (const points of curve.tails)
      drawing.lines.push({ name: "superseded", pen: { colour: "quiet", dashed: true }, points, role: "tail" });
    ranks.forEach((rank, n) =>
      drawing.lines.push({ name: `rank ${rank}`, pen: penOf(n), points: curve.ranks[rank] ?? [], role: "thin" }),
    );
    if (!(ranks.length && curve.reduce === "sum")) {
      const name = alone ? curve.reduce : source.name;
      const steps = curve.steps ?? undefined;
      drawing.lines.push({ name, pen, points: curve.rows, steps, role: smooth ? "faint" : "main" });
      if (smooth)
        drawing.lines.push({ name: `${name}, smoothed`, pen, points: curve.smoothed ?? [], role: "smoothed" });
    }
    if (alone && !ranks.length && curve.reduce !== "sum") {
      drawing.band = curve.rows.flatMap(([x, , low, high]) =>
        isNumber(low) && isNumber(high) ? [[x, low, high]] : [],
      );
    }
    for (const [x, value] of curve.rows) if (!isNumber(value)) drawing.faults.push([x, alone ? "bad" : pen.colour]);
    for (const [number, x] of curve.attempts) drawing.dividers.push([x, `attempt ${number}`]);
  }
  return drawing;
}
