// Turns the daemon's curves into a drawing: the lines and marks of one plot, in data values. It touches no element.

import { penOf } from "./chosen.js";

const SUPERSEDED_PEN = { colour: "quiet", dashed: true };

/**
 * @param {string} axis
 * @param {Span} [zoomed]
 * @returns {Drawing}
 */
export function emptyDrawing(axis, zoomed) {
  return { axis, window: zoomed, log: false, lines: [], band: [], faults: [], dividers: [], bars: [] };
}

/**
 * @param {RunCurve[]} curves
 * @param {ChartView} view
 * @param {boolean} isSingleRun
 */
export function drawingOf(curves, view, isSingleRun) {
  const drawing = emptyDrawing(view.axis, view.window);
  drawing.log = view.log;
  const showsRanks = view.ranks.length > 0;
  const singleRunPen = { colour: showsRanks ? "ink" : "accent", dashed: false };

  for (const { source, curve } of curves) {
    const name = isSingleRun ? curve.reduce : source.name;
    const pen = isSingleRun ? singleRunPen : source.pen;
    const faultColour = isSingleRun ? "bad" : pen.colour;
    // A sum lies far above the ranks' own values, so it is shown neither with their lines nor with their band.
    const isSum = curve.reduce === "sum";

    drawing.lines.push(...supersededLines(curve), ...rankLines(curve, view.ranks));
    if (!(isSum && showsRanks)) drawing.lines.push(...runLines(curve, name, pen, view.smooth));
    if (isSingleRun && !showsRanks && !isSum) drawing.band = bandOf(curve);
    for (const [x, value] of curve.rows) {
      if (typeof value !== "number") drawing.faults.push([x, faultColour]);
    }
    for (const [attempt, x] of curve.attempts) drawing.dividers.push([x, `attempt ${attempt}`]);
  }
  return drawing;
}

/**
 * @param {Curve} curve
 * @returns {Line[]}
 */
function supersededLines(curve) {
  return curve.superseded.map((points) => ({ name: "superseded", pen: SUPERSEDED_PEN, points, role: "superseded" }));
}

/**
 * @param {Curve} curve
 * @param {number[]} ranks
 * @returns {Line[]}
 */
function rankLines(curve, ranks) {
  return ranks.map((rank, n) => ({
    name: `rank ${rank}`,
    pen: penOf(n),
    points: curve.ranks[rank] ?? [],
    role: "rank",
  }));
}

/**
 * A run has one line. With smoothing it has two: the raw one, and the smoothed one over it.
 * @param {Curve} curve
 * @param {string} name
 * @param {Pen} pen
 * @param {number} smoothing
 * @returns {Line[]}
 */
function runLines(curve, name, pen, smoothing) {
  const line = { name, pen, points: curve.rows, steps: curve.steps ?? undefined };
  if (!smoothing) return [{ ...line, role: "main" }];
  return [
    { ...line, role: "raw" },
    { name: `${name}, smoothed`, pen, points: curve.smoothed ?? [], role: "smoothed" },
  ];
}

/** @param {Curve} curve */
function bandOf(curve) {
  /** @type {Drawing["band"]} */
  const band = [];
  for (const [x, , low, high] of curve.rows) {
    if (typeof low === "number" && typeof high === "number") band.push([x, low, high]);
  }
  return band;
}
