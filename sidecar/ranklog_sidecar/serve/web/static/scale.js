// The axes of a plot. uPlot gets heights of about one, so that neither 1e300 nor a log scale needs anything of it.

import { duration, tick } from "./words.js";

const SECONDS = [
  0.001, 0.01, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21_600, 43_200, 86_400,
];

/**
 * @param {Drawing} drawing
 * @returns {Scale}
 */
export function xScale({ axis, window, lines, bars }) {
  const ends = [
    ...lines.flatMap(({ points }) => (points.length ? [points[0][0], points[points.length - 1][0]] : [])),
    ...bars.flatMap(([from, to]) => [from, to]),
  ];
  const [low, high] = window ?? spanOf(ends, 0);
  const unit = unitOf(low, high);
  return {
    range: [low / unit, high / unit],
    place: (x) => x / unit,
    value: (place) => place * unit,
    ticks: (most) =>
      axis === "time"
        ? multiples(
            low,
            high,
            SECONDS.find((step) => (high - low) / step <= most) ?? 86_400 * roundStep((high - low) / 86_400 / most),
          )
        : multiples(low, high, Math.max(axis === "step" ? 1 : 0, roundStep((high - low) / most))),
    label: axis === "time" ? duration : tick,
  };
}

/**
 * A superseded tail has often blown up, so it sets the scale only where nothing else is.
 * @param {Drawing} drawing
 * @returns {Scale}
 */
export function yScale({ window, log, lines, band, bars }) {
  /** @param {boolean} tails */
  const pointsOf = (tails) =>
    lines.flatMap(({ role, points }) => ((role === "tail") === tails ? points.map(([x, y]) => [x, y]) : []));
  /** @param {Value[][]} all */
  const inside = (all) => all.filter(([x]) => !window || (Number(x) >= window[0] && Number(x) <= window[1]));
  const rows = [...pointsOf(false), ...band, ...bars.map(([x, , y]) => [x, 0, y])];
  const shown = [inside(rows), inside(pointsOf(true))].find((some) => new Set(some.map(([x]) => x)).size > 1) ?? rows;
  const values = /** @type {number[]} */ (
    shown.flatMap((row) => row.slice(1)).filter((y) => typeof y === "number" && (!log || y > 0))
  );
  if (log) {
    const [low, high] = spanOf(values.map(Math.log10), 0.05);
    return {
      range: [low, high],
      place: Math.log10,
      value: (place) => 10 ** place,
      ticks: (most) => logTicks(low, high, most),
      label: tick,
    };
  }
  const [low, high] = spanOf(values, 0.05);
  const unit = unitOf(low, high);
  /** @param {number} most */
  const ticks = (most) => multiples(low, high, roundStep(high / most - low / most));
  return {
    range: [low / unit, high / unit],
    place: (y) => y / unit,
    value: (place) => place * unit,
    ticks,
    label: tick,
  };
}

/**
 * @param {number[]} values
 * @param {number} margin
 * @returns {Span}
 */
function spanOf(values, margin) {
  if (!values.length) return [0, 1];
  const [low, high] = [values.reduce((a, b) => Math.min(a, b)), values.reduce((a, b) => Math.max(a, b))];
  const isFlat = high - low <= Math.abs(high) * 1e-13;
  const room = isFlat ? Math.abs(high) / 10 || 1 : high * margin - low * margin;
  return [Math.max(low - room, -Number.MAX_VALUE), Math.min(high + room, Number.MAX_VALUE)];
}

/**
 * @param {number} low
 * @param {number} high
 */
const unitOf = (low, high) => high / 2 - low / 2 || 1;

/**
 * The least of 1, 2 or 5 times a power of ten that is no smaller.
 * @param {number} step
 */
function roundStep(step) {
  const power = 10 ** Math.floor(Math.log10(step));
  return power * ([1, 2, 5].find((factor) => factor * power >= step) ?? 10);
}

/**
 * @param {number} low
 * @param {number} high
 * @param {number} step
 */
function multiples(low, high, step) {
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.min(50, Math.floor(high / step) - first + 1) || 0 }, (_, n) => (first + n) * step);
}

/**
 * @param {number} low
 * @param {number} high both are powers of ten
 * @param {number} most
 */
function logTicks(low, high, most) {
  if (high - low < 1)
    return multiples(10 ** low, 10 ** high, roundStep((10 ** high - 10 ** low) / most)).filter((y) => y > 0);
  const powers = multiples(Math.floor(low), high, Math.max(1, roundStep((high - low) / most)));
  const ticks = powers.flatMap((power) =>
    (3 * (high - low) <= most + 1 ? [1, 2, 5] : [1]).map((factor) => Number(`${factor}e${power}`)),
  );
  return ticks.filter((y) => y >= 10 ** low && y <= 10 ** high);
}
