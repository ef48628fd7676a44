// The range and the ticks of a plot's two axes. A position on a plot is written in three ways:
//
//   data values  what was logged: steps, seconds, a loss
//   units        what uPlot is given: data values divided by half the axis's length, or else their logarithms
//   pixels       where that is on the screen
//
// A scale converts between data values and units, and uPlot between units and pixels. So uPlot only ever sees a
// linear axis of a modest length, and neither 1e300 nor a log scale needs anything of it.

import { DAY, duration, HOUR, MINUTE, tick } from "./words.js";
import { timesTenToThe } from "./zoom.js";

/** The room above and below the values, as a share of their span. */
const Y_MARGIN = 0.05;
/** Values that differ by no more than this share of their size differ only by rounding. */
const FLAT = 1e-13;
const MOST_TICKS = 50;
const ROUND_FACTORS = [1, 2, 5];
const ROUND_SECONDS = [
  ...[0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30],
  ...[1, 2, 5, 10, 15, 30].map((minutes) => minutes * MINUTE),
  ...[1, 2, 6, 12, 24].map((hours) => hours * HOUR),
];

/**
 * @param {Drawing} drawing
 * @returns {Scene}
 */
export const sceneOf = (drawing) => ({ drawing, xScale: xScale(drawing), yScale: yScale(drawing) });

/**
 * @param {Drawing} drawing
 * @returns {Scale}
 */
function xScale(drawing) {
  const [low, high] = drawing.window ?? spanOf(endsOf(drawing), 0);
  return {
    ...linearUnits(low, high),
    ticks: (most) => multiples(low, high, xTickGap(drawing.axis, high - low, most)),
    label: drawing.axis === "time" ? duration : tick,
  };
}

/**
 * @param {Drawing} drawing
 * @returns {Scale}
 */
export function yScale(drawing) {
  const heights = heightsToFit(drawing);
  if (drawing.log) return logScale(heights.filter((y) => y > 0));
  const [low, high] = spanOf(heights, Y_MARGIN);
  return {
    ...linearUnits(low, high),
    // Each end is divided by itself, since their difference may overflow.
    ticks: (most) => multiples(low, high, roundGap(high / most - low / most)),
    label: tick,
  };
}

/**
 * @param {number[]} heights
 * @returns {Scale}
 */
function logScale(heights) {
  const [lowExponent, highExponent] = spanOf(heights.map(Math.log10), Y_MARGIN);
  return {
    unitRange: [lowExponent, highExponent],
    toUnits: Math.log10,
    toValue: (units) => 10 ** units,
    ticks: (most) => logTicks(lowExponent, highExponent, most),
    label: tick,
  };
}

/**
 * @param {number} low
 * @param {number} high
 * @returns {Pick<Scale, "unitRange" | "toUnits" | "toValue">}
 */
function linearUnits(low, high) {
  const unit = high / 2 - low / 2 || 1; // Half the length cannot overflow, as the whole one can.
  return {
    unitRange: [low / unit, high / unit],
    toUnits: (value) => value / unit,
    toValue: (units) => units * unit,
  };
}

/**
 * The first and the last x of every line and bar.
 * @param {Drawing} drawing
 */
function endsOf({ lines, bars }) {
  const ends = [];
  for (const { points } of lines) {
    if (points.length) ends.push(points[0][0], points[points.length - 1][0]);
  }
  for (const [from, to] of bars) ends.push(from, to);
  return ends;
}

/**
 * The ys that the axis must have room for, which are those in sight. A superseded line has often blown up, so it
 * counts only where nothing else is.
 * @param {Drawing} drawing
 */
function heightsToFit(drawing) {
  const currentLines = drawing.lines.filter(({ role }) => role !== "superseded");
  const supersededLines = drawing.lines.filter(({ role }) => role === "superseded");
  const current = [...columnsOfLines(currentLines), ...drawing.band, ...drawing.bars.map(columnOfBar)];
  const superseded = columnsOfLines(supersededLines);

  const [first, last] = drawing.window ?? [-Infinity, Infinity];
  /** @param {PlotColumn} column */
  const isInSight = ([x]) => x >= first && x <= last;
  const candidates = [current.filter(isInSight), superseded.filter(isInSight)];
  const fitted = candidates.find(hasSeveralXs) ?? current;
  return fitted.flatMap((column) => column.slice(1)).filter((y) => typeof y === "number");
}

/**
 * @param {Line[]} lines
 * @returns {PlotColumn[]}
 */
function columnsOfLines(lines) {
  const points = lines.flatMap((line) => line.points);
  return points.map(([x, y]) => [x, y]);
}

/**
 * @param {Drawing["bars"][number]} bar
 * @returns {PlotColumn}
 */
const columnOfBar = ([from, , height]) => [from, 0, height];

/** @param {PlotColumn[]} columns */
const hasSeveralXs = (columns) => columns.some(([x]) => x !== columns[0][0]);

/**
 * From the least value to the greatest, with a margin at both ends. Values that are all the same still get a span.
 * @param {number[]} values
 * @param {number} margin a share of the span
 * @returns {Span}
 */
function spanOf(values, margin) {
  if (!values.length) return [0, 1];
  const low = values.reduce((a, b) => Math.min(a, b));
  const high = values.reduce((a, b) => Math.max(a, b));
  const isFlat = high - low <= Math.abs(high) * FLAT;
  const roomIfFlat = Math.abs(high) / 10 || 1;
  const room = isFlat ? roomIfFlat : high * margin - low * margin;
  return [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
}

/**
 * The distance between two ticks of the x axis.
 * @param {string} axis
 * @param {number} extent the length of the axis, in data values
 * @param {number} most how many ticks there is room for
 */
function xTickGap(axis, extent, most) {
  if (axis === "time") {
    const upToADay = ROUND_SECONDS.find((gap) => extent / gap <= most);
    return upToADay ?? DAY * roundGap(extent / DAY / most);
  }
  const gap = roundGap(extent / most);
  return axis === "step" ? Math.max(1, gap) : gap;
}

/**
 * Rounds up to 1, 2 or 5 times a power of ten.
 * @param {number} gap
 */
function roundGap(gap) {
  const power = 10 ** Math.floor(Math.log10(gap));
  const factor = ROUND_FACTORS.find((each) => each * power >= gap) ?? 10;
  return power * factor;
}

/**
 * The multiples of `gap` from `low` to `high`.
 * @param {number} low
 * @param {number} high
 * @param {number} gap
 */
function multiples(low, high, gap) {
  const first = Math.ceil(low / gap);
  const last = Math.floor(high / gap);
  const number = Math.min(MOST_TICKS, last - first + 1) || 0; // A gap of zero makes it NaN.
  return Array.from({ length: number }, (_, n) => (first + n) * gap);
}

/**
 * The powers of ten, and 2 and 5 times each if there is room. An axis of less than one decade gets even ticks.
 * @param {number} lowExponent
 * @param {number} highExponent
 * @param {number} most
 */
function logTicks(lowExponent, highExponent, most) {
  const low = 10 ** lowExponent;
  const high = 10 ** highExponent;
  const decades = highExponent - lowExponent;
  if (decades < 1) {
    const even = multiples(low, high, roundGap((high - low) / most));
    return even.filter((y) => y > 0);
  }
  const decadesPerTick = Math.max(1, roundGap(decades / most));
  const exponents = multiples(Math.floor(lowExponent), highExponent, decadesPerTick);
  const hasRoom = ROUND_FACTORS.length * decades <= most + 1;
  const factors = hasRoom ? ROUND_FACTORS : [1];
  const ticks = exponents.flatMap((exponent) => factors.map((factor) => timesTenToThe(factor, exponent)));
  return ticks.filter((y) => y >= low && y <= high);
}
