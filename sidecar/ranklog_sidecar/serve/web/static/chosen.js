// The runs that are chosen for comparing. Each keeps its place in the address, and so its colour, while others come
// and go.

import { go, readAll } from "./address.js";
import { h } from "./dom.js";

export const MOST_CHOSEN = 50;
const COLOURS = 12;

/** Each run's place. A run that has gone leaves an empty place behind. */
export function chosen() {
  /** @type {Map<Reference, number>} */
  const places = new Map();
  const runs = readAll("run").slice(0, MOST_CHOSEN);
  for (const [place, run] of runs.entries()) {
    if (run) places.set(run, place);
  }
  return places;
}

/**
 * @param {Reference[]} runs
 * @param {boolean} isChosen
 */
export function choose(runs, isChosen) {
  const before = readAll("run");
  const places = isChosen ? withAdded(before, runs) : before.map((run) => (runs.includes(run) ? "" : run));
  const inUse = places.findLastIndex(Boolean) + 1;
  go({ run: places.slice(0, Math.min(MOST_CHOSEN, inUse)) });
}

/**
 * Each new run takes the first empty place.
 * @param {string[]} before
 * @param {Reference[]} runs
 */
function withAdded(before, runs) {
  const places = [...before];
  const added = runs.filter((run) => !before.includes(run));
  for (const run of added) {
    const empty = places.indexOf("");
    if (empty >= 0) places[empty] = run;
    else places.push(run);
  }
  return places;
}

/**
 * When the colours run out, they come again with dashes.
 * @param {number} place
 * @returns {Pen}
 */
export function penOf(place) {
  const round = Math.floor(place / COLOURS);
  return { colour: `line-${place % COLOURS}`, dashed: round % 2 === 1 };
}

/** @param {Pen} pen */
export function swatch({ colour, dashed }) {
  const element = h("span.swatch");
  element.style.borderTop = `3px ${dashed ? "dotted" : "solid"} var(--${colour})`;
  return element;
}
