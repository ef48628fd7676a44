// The exact values under a plot's cursor.

import { swatch } from "./chosen.js";
import { h } from "./dom.js";
import { longName } from "./widgets.js";
import { brief, duration, exact } from "./words.js";

/**
 * The index of the point that is nearest to x.
 * @param {Point[]} points
 * @param {number} x
 */
export function nearest(points, x) {
  let [low, high] = [0, points.length - 1];
  while (high - low > 1) {
    const middle = (low + high) >> 1;
    [low, high] = points[middle][0] < x ? [middle, high] : [low, middle];
  }
  return high >= 0 && Math.abs(points[high][0] - x) < Math.abs(points[low][0] - x) ? high : low;
}

/**
 * Each line's nearest point, unless the line ends well before x or begins well after it.
 * @param {Drawing} drawing
 * @param {number} x
 * @param {number} reach
 * @returns {Reading[]}
 */
export function pointsAt({ lines }, x, reach) {
  return lines.flatMap(({ name, pen, role, points, steps }, n) => {
    if (role === "smoothed" || !points.length || x < points[0][0] - reach || x > points[points.length - 1][0] + reach)
      return [];
    const index = nearest(points, x);
    const [at, value, low, high] = points[index];
    const averages = role === "faint" ? lines[n + 1].points : [];
    return [
      { name, pen, role, at, value, low, high, step: steps?.[index], smoothed: averages[nearest(averages, at)]?.[1] },
    ];
  });
}

/**
 * @param {Reading[]} readings
 * @param {string} axis
 */
export function describePoints(readings, axis) {
  /** @param {Reading} reading */
  function where({ at, step }) {
    if (axis === "step") return `step ${exact(at)}`;
    const place = axis === "time" ? duration(at) : `${axis.slice(4)} ${exact(at)}`;
    return step === undefined ? place : `${place}, step ${exact(step)}`;
  }
  /** @param {Reading} reading */
  const height = ({ value, smoothed }) => Number(smoothed ?? value) || 0;
  const isOnePlace = new Set(readings.map(where)).size === 1;
  const [only] = readings.length === 1 ? readings : [];
  return (
    readings.length > 0 && [
      isOnePlace && h("div.quiet", where(readings[0])),
      h(
        "table",
        h(
          "tbody",
          readings
            .toSorted((a, b) => height(b) - height(a))
            .map((each) =>
              h(
                "tr",
                h("th", swatch(each.pen), longName(each.name)),
                h("td", exact(each.value)),
                each.smoothed !== undefined && h("td.quiet", `smoothed ${brief(each.smoothed)}`),
                !isOnePlace && h("td.quiet", where(each)),
              ),
            ),
        ),
      ),
      typeof only?.low === "number" && h("div.quiet", `ranks from ${exact(only.low)} to ${exact(only.high ?? null)}`),
    ]
  );
}
