// The card of a heat map: of one key over its steps, or of the time that ranks wait.

import { picked, read, zoomOn } from "./address.js";
import { get } from "./api.js";
import { h, region } from "./dom.js";
import { describeHeat, MANY_RANKS } from "./heat-map.js";
import { lazily } from "./lazily.js";
import { menu } from "./widgets.js";
import { brief, byName, duration, exact, keyOption, percent } from "./words.js";

const MOST_KEYS = 500;
const WAITING = "waiting";
// The daemon reads every rank's values for a map, so that of a live run is not fetched with every poll.
const FETCHED_EVERY_MS = 2000;
const MANY_FETCHED_EVERY_MS = 15_000;

/** @type {HeatWords} */
const WAITING_WORDS = { x: duration, value: percent };
/** @type {HeatWords} */
const KEY_WORDS = { x: (step) => `step ${exact(step)}`, value: brief };

/** @param {Reference} run */
export function heatCard(run) {
  /** @type {string | undefined} It is undefined for the time that ranks wait. */
  let key;
  /** @type {Span | undefined} */
  let span;
  let redraw = () => {};
  const choice = region("span", heatMenu);
  const plain = h("input", { type: "checkbox", onchange: picked("plain") });
  const map = h("div.heat");
  const legend = h("div.row.quiet");
  const readout = h("p.quiet.pointed");
  const controls = h("div.row", h("h2", "Ranks over time"), h("label", plain, "Plain values"), choice);
  const card = lazily(h("section.card.stack", controls, map, legend, readout), fetchAndDraw);

  /** @param {Overview} overview */
  function show(overview) {
    const options = optionsOf(overview);
    card.hidden = overview.run.world_size < 2 || !options.length;
    if (card.hidden) return;
    const chosen = read("heat") || usualChoice(options);
    key = chosen === WAITING ? undefined : chosen.slice("key:".length);
    span = zoomOn("step");
    plain.checked = Boolean(read("plain"));
    choice.show(options, chosen);
    card.updateFor({ choice: [key, span, plain.checked], dataVersion: dataVersionOf(overview) });
  }

  async function fetchAndDraw() {
    const words = key === undefined ? WAITING_WORDS : KEY_WORDS;
    const heat = await get("heat", { run, key, first: span?.[0], last: span?.[1] });
    redraw = () => draw(heat, words);
    redraw();
  }

  /**
   * @param {Heat} heat
   * @param {HeatWords} words
   */
  function draw(heat, words) {
    const described = describeHeat(heat, words, plain.checked, readout);
    map.classList.toggle("many", described.hasManyRanks);
    map.replaceChildren(...described.hosts);
    legend.replaceChildren(...described.legend);
  }

  // A canvas does not follow the style sheet by itself.
  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.onchange = () => redraw();

  function dispose() {
    scheme.onchange = null;
  }

  return Object.assign(card, { show, dispose });
}

/**
 * @param {Entry[]} options
 * @param {string} chosen
 */
const heatMenu = (options, chosen) => menu("Heat map of", options, chosen, picked("heat"));

/** @param {Overview} overview */
function optionsOf({ keys, has_waiting }) {
  const names = keys.filter((key) => key.kinds.includes("number")).map((key) => key.name);
  const options = names.slice(0, MOST_KEYS).sort(byName).map(keyOption);
  if (has_waiting) options.unshift([WAITING, "Time spent waiting"]);
  return options;
}

/**
 * The time spent waiting, or else a loss, or else the first key.
 * @param {Entry[]} options
 */
function usualChoice(options) {
  const values = options.map(([value]) => value);
  return values.find((value) => value === WAITING || /loss/i.test(value)) ?? values[0];
}

/** @param {Overview} overview */
function dataVersionOf({ run, revision }) {
  if (run.state !== "running") return revision;
  const period = run.world_size > MANY_RANKS ? MANY_FETCHED_EVERY_MS : FETCHED_EVERY_MS;
  return `period ${Math.floor(Date.now() / period)}`;
}
