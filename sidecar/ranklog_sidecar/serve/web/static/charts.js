// A chart for each key of some runs, under the controls that all of them follow.

import { picked, read, typed, zoomOn, zoomTo } from "./address.js";
import { chart } from "./chart.js";
import { h, keyed, region } from "./dom.js";
import { menu, moreButton } from "./widgets.js";
import { byName, keyChoice, keyOption } from "./words.js";

const PAGE = 24;
const MOST_AXES = 200;
const MOST_SMOOTHING = 0.99999;

// Up to 0.9 the slider's place is the weight. From there, each 0.1 adds a nine, which is what long runs need.
const LAST_LINEAR = 0.9;

/** @param {number} place */
function weightAt(place) {
  if (place <= LAST_LINEAR) return place;
  const nines = 10 * place - 8; // It is 1 at 0.9, and 2 at 1.0.
  const weight = 1 - 10 ** -nines;
  return Number(weight.toFixed(6));
}

/** @param {number} weight */
function placeOf(weight) {
  if (weight <= LAST_LINEAR) return weight;
  const nines = -Math.log10(1 - weight);
  return (nines + 8) / 10;
}

/**
 * The names that the filter lets through, in order.
 * @param {string[]} names
 */
export function wanted(names) {
  const words = read("keys").toLowerCase().split(/\s+/);
  /** @param {string} name */
  const hasEveryWord = (name) => words.every((word) => name.toLowerCase().includes(word));
  return [...new Set(names)].filter(hasEveryWord).sort(byName);
}

/** @param {{ isSingleRun: boolean, extras?: Child }} options `extras` go among the controls */
export function charts({ isSingleRun, extras }) {
  let most = PAGE;
  let showAgain = () => {};
  const search = h("input", {
    type: "search",
    placeholder: "Filter keys",
    ariaLabel: "Filter keys",
    oninput: typed("keys"),
  });
  const smoothing = h("input", {
    type: "range",
    min: "0",
    max: "1.3",
    step: "0.02",
    oninput: typed("smooth", (place) => String(weightAt(Number(place)))),
  });
  const logScale = h("input", { type: "checkbox", onchange: picked("log") });
  const axes = region("span", axisMenu);
  const zoomOut = h("button", { onclick: () => zoomTo("", undefined) }, "Zoom out");
  const tiles = h("div.tiles.filled");
  const showCards = keyed(tiles, (key) => chart(key, isSingleRun));
  const rest = region("div", describeRest);
  const controls = h(
    "div.row",
    h("h2", "Curves"),
    zoomOut,
    extras,
    h("label", "Smoothing", smoothing),
    h("label", logScale, "Log scale"),
    axes,
    search,
  );

  /**
   * @param {Source[]} sources
   * @param {number[]} ranks
   * @param {boolean} [hasMedia] the filter has let something else through
   */
  function show(sources, ranks, hasMedia = false) {
    showAgain = () => show(sources, ranks, hasMedia);
    const sourcesByKey = byNumericKey(sources);
    const allKeys = [...sourcesByKey.keys()];
    const metrics = stepMetricsOf(sources);
    const smooth = Math.min(MOST_SMOOTHING, Math.max(0, Number(read("smooth")) || 0));
    const chosenAxis = /^(step$|time$|key:)/.test(read("axis")) ? read("axis") : "";
    showControls(smooth);
    // With no step metrics, the menu's first entry is the step.
    const isFirstEntry = chosenAxis === "step" && !metrics.length;
    axes.show(axisOptions(metrics, allKeys), isFirstEntry ? "" : chosenAxis);

    const names = wanted(allKeys);
    const cards = showCards(names.slice(0, most));
    for (const [n, card] of cards.entries()) {
      const own = sourcesByKey.get(names[n]) ?? [];
      const axis = chosenAxis || usualAxis(own);
      card.show(own, { axis, window: zoomOn(axis), ranks, smooth, log: logScale.checked });
    }

    const isEmpty = !sources.some((source) => source.keys.length);
    controls.hidden = isEmpty;
    rest.show(names.length - most, absenceOf(isEmpty, names.length > 0 || hasMedia));
  }

  /** @param {number} smooth */
  function showControls(smooth) {
    if (search.value !== read("keys")) search.value = read("keys");
    smoothing.value = String(placeOf(smooth));
    smoothing.title = String(smooth);
    logScale.checked = Boolean(read("log"));
    zoomOut.hidden = !read("zoom");
  }

  /**
   * @param {number} left
   * @param {string} absence
   */
  function describeRest(left, absence) {
    return absence ? h("p.card.empty", absence) : moreButton(left, PAGE, "chart", showMore);
  }

  function showMore() {
    most += PAGE;
    showAgain();
  }

  function dispose() {
    showCards([]);
  }

  return Object.assign(h("div.stack", controls, tiles, rest), { show, dispose });
}

/**
 * For each key that has numbers, the runs that have logged it.
 * @param {Source[]} sources
 */
function byNumericKey(sources) {
  /** @type {Map<string, ChartSource[]>} */
  const sourcesByKey = new Map();
  for (const source of sources) {
    for (const key of source.keys) {
      if (!key.kinds.includes("number")) continue;
      const own = sourcesByKey.get(key.name) ?? [];
      own.push({ ...source, keyInfo: key });
      sourcesByKey.set(key.name, own);
    }
  }
  return sourcesByKey;
}

/** @param {Source[]} sources */
function stepMetricsOf(sources) {
  const keys = sources.flatMap((source) => source.keys);
  const metrics = keys.map((key) => key.axis).filter((axis) => typeof axis === "string");
  return [...new Set(metrics)];
}

/**
 * A key's step metric, if some run gives it one.
 * @param {ChartSource[]} sources
 */
function usualAxis(sources) {
  const metric = sources.find(({ keyInfo }) => keyInfo.axis)?.keyInfo.axis;
  return metric ? keyChoice(metric) : "step";
}

/**
 * Why there is nothing to see, or "" if there is something.
 * @param {boolean} isEmpty
 * @param {boolean} hasMatches
 */
function absenceOf(isEmpty, hasMatches) {
  if (isEmpty) return "Nothing is logged so far.";
  if (read("keys") && !hasMatches) return `No key matches “${read("keys")}”.`;
  return "";
}

/**
 * @param {Entry[]} options
 * @param {string} axis
 */
const axisMenu = (options, axis) => menu("X axis", options, axis, picked("axis"));

/**
 * @param {string[]} metrics
 * @param {string[]} keys
 */
function axisOptions(metrics, keys) {
  /** @type {Entry[]} */
  const options = [];
  if (metrics.length) options.push(["", "Each key's step metric"], ["step", "Step"]);
  else options.push(["", "Step"]);
  options.push(["time", "Running time"]);
  const names = new Set([...metrics, ...keys.slice(0, MOST_AXES).sort(byName)]);
  for (const name of names) options.push(keyOption(name));
  return options;
}
