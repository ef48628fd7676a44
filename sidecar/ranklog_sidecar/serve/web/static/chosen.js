// The runs that are chosen for comparing. Each keeps its place in the address, and so its colour, while others come
// and go.

import { go, readAll } from "./address.js";
import { h } from "./dom.js";

export const MOST_CHOSEN = 50;
const COLOURS = 12;

/** @returns {Map<Reference, number>} each run's place */
export const chosen = () =>
  new Map(
    readAll("run")
      .slice(0, MOST_CHOSEN)
      .flatMap((run, place) => (run ? [[run, place]] : [])),
  );

/**
 * @param {Reference[]} runs
 * @param {boolean} isChosen
 */
export function choose(runs, isChosen) {
  const places = readAll("run").map((run) => (!isChosen && runs.includes(run) ? "" : run));
  for (const run of isChosen ? runs.filter((run) => !places.includes(run)) : [])
    places[places.includes("") ? places.indexOf("") : places.length] = run;
  go({ run: places.slice(0, Math.min(MOST_CHOSEN, places.findLastIndex(Boolean) + 1)) });
}

/**
 * When the colours run out, they come again with dashes.
 * @param {number} place
 */
export const penOf = (place) => ({ colour: `line-${place % COLOURS}`, dashed: Math.floor(place / COLOURS) % 2 === 1 });

/** @param {Pen} pen */
export function swatch({ colour, dashed }) {
  const element = h("span.swatch");
  element.style.borderTop = `3px ${dashed ? "dotted" : "solid"} var(--${colour})`;
  return element;
}
