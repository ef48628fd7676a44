// Where a plot's cursor goes, and what it finds there, in data values. It touches no element.

/** A line is still read this far beyond its ends, as a share of the visible span. */
const REACH = 1 / 20;
/** The visible span has been to uPlot's units and back, so a point on its edge may seem outside by this share. */
const ROUNDING_SLACK = 1e-9;

/**
 * The x that is so many points further on. It stops at the first and the last point in sight.
 * @param {Drawing} drawing
 * @param {Span} visibleSpan
 * @param {number | undefined} cursorX
 * @param {number} points how many to pass, to the left if it is negative
 * @returns {number | undefined} undefined if no point is in sight
 */
export function movedCursor(drawing, visibleSpan, cursorX, points) {
  const stops = xsInSight(drawing, visibleSpan);
  // A new cursor comes in from the side that it moves away from.
  const outside = points > 0 ? -1 : stops.length;
  const from = cursorX === undefined ? outside : nearestIndex(stops, cursorX, (x) => x);
  const to = Math.max(0, Math.min(stops.length - 1, from + points));
  return stops[to];
}

/**
 * Every x in sight at which something was logged, once each and in order.
 * @param {Drawing} drawing
 * @param {Span} visibleSpan
 */
function xsInSight({ lines }, [first, last]) {
  const slack = (last - first) * ROUNDING_SLACK;
  const logged = lines.filter(({ role }) => role !== "smoothed");
  const xs = new Set(logged.flatMap(({ points }) => points.map(xOfPoint)));
  return [...xs].filter((x) => x >= first - slack && x <= last + slack).sort((a, b) => a - b);
}

/**
 * Each line's nearest point, unless the line ends well before x or begins well after it.
 * @param {Drawing} drawing
 * @param {Span} visibleSpan
 * @param {number} x
 */
export function readingsAt({ lines }, [first, last], x) {
  const reach = (last - first) * REACH;
  /** @type {Reading[]} */
  const readings = [];
  for (const [n, { name, pen, role, points, steps }] of lines.entries()) {
    if (role === "smoothed" || !isWithinReach(points, x, reach)) continue;
    const index = nearestIndex(points, x, xOfPoint);
    const [at, value, low, high] = points[index];
    // A smoothed line has no reading of its own. It joins that of its raw line, which comes right before it.
    const smoothed = role === "raw" ? nearestValue(lines[n + 1].points, at) : undefined;
    readings.push({ name, pen, role, at, value, low, high, step: steps?.[index], smoothed });
  }
  return readings;
}

/**
 * @param {Point[]} points
 * @param {number} x
 * @param {number} reach
 */
function isWithinReach(points, x, reach) {
  if (!points.length) return false;
  const isBefore = x < xOfPoint(points[0]) - reach;
  const isAfter = x > xOfPoint(points[points.length - 1]) + reach;
  return !isBefore && !isAfter;
}

/**
 * @param {Point[]} points
 * @param {number} x
 */
function nearestValue(points, x) {
  if (!points.length) return undefined;
  const [, value] = points[nearestIndex(points, x, xOfPoint)];
  return value;
}

/**
 * A binary search for the item that is nearest to x. It gives 0 if there are no items.
 * @template T
 * @param {T[]} sorted
 * @param {number} x
 * @param {(item: T) => number} xOf
 */
function nearestIndex(sorted, x, xOf) {
  if (!sorted.length) return 0;
  let low = 0;
  let high = sorted.length - 1;
  while (high - low > 1) {
    const middle = Math.floor((low + high) / 2);
    if (xOf(sorted[middle]) < x) low = middle;
    else high = middle;
  }
  /** @param {number} index */
  const distanceOf = (index) => Math.abs(xOf(sorted[index]) - x);
  return distanceOf(high) < distanceOf(low) ? high : low;
}

/** @param {Point} point */
const xOfPoint = ([x]) => x;
