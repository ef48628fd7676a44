// The box beside a plot that gives the exact values at its cursor.

import { swatch } from "./chosen.js";
import { h, region } from "./dom.js";
import { longName } from "./widgets.js";
import { brief, duration, exact, keyIn } from "./words.js";

export function readoutBox() {
  const box = region("div.readout", describeReadings);
  box.ariaLive = "polite";
  return box;
}

/**
 * The box hangs below the plot, so that it covers none of it, and lines up with the edge that is nearer the cursor.
 * It goes above the plot if it would run off the bottom of the screen, and there is more room there.
 * @param {HTMLElement} box
 * @param {HTMLElement} plot
 * @param {boolean} isCursorOnTheRight
 */
export function placeReadout(box, plot, isCursorOnTheRight) {
  box.classList.toggle("left", isCursorOnTheRight); // It then grows to the left, from the right edge.
  const bounds = plot.getBoundingClientRect();
  const roomAbove = bounds.top;
  const roomBelow = innerHeight - bounds.bottom;
  box.classList.toggle("above", box.offsetHeight > roomBelow && roomAbove > roomBelow);
}

/**
 * A row for each line, with the highest first, as they lie on the plot.
 * @param {Reading[]} readings
 * @param {string} axis
 */
function describeReadings(readings, axis) {
  if (!readings.length) return false;
  const positions = readings.map((reading) => positionOf(reading, axis));
  const isOnePosition = new Set(positions).size === 1;
  const highestFirst = readings.toSorted((a, b) => heightOf(b) - heightOf(a));
  const rows = highestFirst.map((reading) =>
    h(
      "tr",
      h("th", swatch(reading.pen), longName(reading.name)),
      h("td", exact(reading.value)),
      reading.smoothed !== undefined && h("td.quiet", `smoothed ${brief(reading.smoothed)}`),
      !isOnePosition && h("td.quiet", positionOf(reading, axis)),
    ),
  );
  return [
    isOnePosition && h("div.quiet", positions[0]),
    h("table", h("tbody", rows)),
    readings.length === 1 && describeSpread(readings[0]),
  ];
}

/**
 * Such as "step 40", or "epoch 2, step 40".
 * @param {Reading} reading
 * @param {string} axis
 */
function positionOf({ at, step }, axis) {
  if (axis === "step") return `step ${exact(at)}`;
  const onAxis = axis === "time" ? duration(at) : `${keyIn(axis)} ${exact(at)}`;
  return step === undefined ? onAxis : `${onAxis}, step ${exact(step)}`;
}

/** @param {Reading} reading */
const heightOf = ({ value, smoothed }) => Number(smoothed ?? value) || 0;

/** @param {Reading} reading */
function describeSpread({ low, high }) {
  if (typeof low !== "number") return false;
  return h("div.quiet", `ranks from ${exact(low)} to ${exact(high ?? null)}`);
}
