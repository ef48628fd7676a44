// A chart for each key of some runs, under the controls that all of them follow.

import { picked, read, typed, zoomOn, zoomTo } from "./address.js";
import { chart } from "./chart.js";
import { h, keyed, region } from "./dom.js";
import { menu, moreButton } from "./widgets.js";
import { byName } from "./words.js";

const PAGE = 24;
const MOST_AXES = 200;
const MOST_SMOOTHING = 0.99999;

// Up to 0.9 the slider's place is the weight. From there, each 0.1 adds a nine, which is what long runs need.
/** @param {number} place */
const weightAt = (place) => (place <= 0.9 ? place : Number((1 - 10 ** (8 - 10 * place)).toFixed(6)));
/** @param {number} weight */
const placeOf = (weight) => (weight <= 0.9 ? weight : (8 - Math.log10(1 - weight)) / 10);

/**
 * The names that the filter lets through, in order.
 * @param {string[]} names
 */
export function wanted(names) {
  const words = read("keys").toLowerCase().split(/\s+/);
  return [...new Set(names)].filter((name) => words.every((word) => name.toLowerCase().includes(word))).sort(byName);
}

/** @param {{ alone: boolean, extras?: Child }} options `alone` for the page of one run */
export function charts({ alone, extras }) {
  let most = PAGE;
  let again = () => {};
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
  const axes = region(
    "span",
    /**
     * @param {Entry[]} options
     * @param {string} axis
     */
    (options, axis) => menu("X axis", options, axis, picked("axis")),
  );
  const zoomOut = h("button", { onclick: () => zoomTo("", undefined) }, "Zoom out");
  const tiles = h("div.tiles.filled");
  const showCards = keyed(tiles, (key) => chart(key, alone));
  const rest = region(
    "div",
    /**
     * @param {number} left
     * @param {string} absence
     */
    (left, absence) =>
      absence ? h("p.card.empty", absence) : moreButton(left, PAGE, "chart", () => ((most += PAGE), again())),
  );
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
    again = () => show(sources, ranks, hasMedia);
    const keys = sources.map(
      (source) => new Map(source.keys.filter((key) => key.kinds.includes("number")).map((key) => [key.name, key])),
    );
    const all = [...new Set(keys.flatMap((own) => [...own.keys()]))];
    const metrics = [...new Set(sources.flatMap((source) => source.keys.flatMap((key) => key.axis ?? [])))];
    const smooth = Math.min(MOST_SMOOTHING, Math.max(0, Number(read("smooth")) || 0));
    const axis = /^(step$|time$|key:)/.test(read("axis")) ? read("axis") : "";
    if (search.value !== read("keys")) search.value = read("keys");
    [smoothing.value, smoothing.title, logScale.checked, zoomOut.hidden] = [
      String(placeOf(smooth)),
      String(smooth),
      !!read("log"),
      !read("zoom"),
    ];
    axes.show(axisOptions(metrics, all), axis === "step" && !metrics.length ? "" : axis);

    const names = wanted(all);
    showCards(names.slice(0, most)).forEach((card, n) => {
      const own = sources.flatMap((source, m) =>
        keys[m].has(names[n]) ? [{ ...source, last: /** @type {Key} */ (keys[m].get(names[n])) }] : [],
      );
      const metric = own.find(({ last }) => last.axis)?.last.axis;
      const x = axis || (metric ? `key:${metric}` : "step");
      card.show(own, { axis: x, window: zoomOn(x), ranks, smooth, log: logScale.checked });
    });
    const isEmpty = !sources.some((source) => source.keys.length);
    controls.hidden = isEmpty;
    rest.show(
      names.length - most,
      isEmpty
        ? "Nothing is logged so far."
        : read("keys") && !names.length && !hasMedia
          ? `No key matches “${read("keys")}”.`
          : "",
    );
  }

  return Object.assign(h("div.stack", controls, tiles, rest), { show, dispose: () => void showCards([]) });
}

/**
 * @param {string[]} metrics
 * @param {string[]} keys
 * @returns {Entry[]}
 */
function axisOptions(metrics, keys) {
  /** @type {Entry[]} */
  const steps = metrics.length
    ? [
        ["", "Each key's step metric"],
        ["step", "Step"],
      ]
    : [["", "Step"]];
  const others = [...new Set([...metrics, ...keys.slice(0, MOST_AXES).sort(byName)])];
  return [...steps, ["time", "Running time"], ...others.map((name) => /** @type {Entry} */ ([`key:${name}`, name]))];
}
