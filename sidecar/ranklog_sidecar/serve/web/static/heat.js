// A heat map with a line for each rank, grouped by host: of one key over its steps, or of the time that ranks wait.

import { picked, read, zoomOn } from "./address.js";
import { get } from "./api.js";
import { h, lazily, region } from "./dom.js";
import { colour } from "./paint.js";
import { menu } from "./widgets.js";
import { chooseRank } from "./rank-grid.js";
import { brief, byName, duration, exact, nameRanks } from "./words.js";

const MANY = 128;
const MOST_KEYS = 500;
const FULL_AT = 6; // times the usual distance from the median, so that noise stays pale
const WAITING = "waiting";

/** @param {Reference} run */
export function heatCard(run) {
  /** @type {string | undefined} */
  let key;
  /** @type {Span | undefined} */
  let span;
  let redraw = () => {};
  const choice = region(
    "span",
    /**
     * @param {Entry[]} options
     * @param {string} chosen
     */
    (options, chosen) => menu("Heat map of", options, chosen, picked("heat")),
  );
  const plain = h("input", { type: "checkbox", onchange: picked("plain") });
  const [map, legend, readout] = [h("div.heat"), h("div.row.quiet"), h("p.quiet.pointed")];
  const controls = h("div.row", h("h2", "Ranks over time"), h("label", plain, "Plain values"), choice);

  const card = lazily(h("section.card.stack", controls, map, legend, readout), async () => {
    const isWaiting = key === undefined;
    const heat = await get("heat", { run, key, first: span?.[0], last: span?.[1] });
    const words = isWaiting
      ? {
          x: duration,
          /** @param {number} share */
          value: (share) => `${Math.round(100 * share)}%`,
        }
      : {
          /** @param {number} step */
          x: (step) => `step ${exact(step)}`,
          value: brief,
        };
    (redraw = () => draw(heat, words))();
  });

  /**
   * @param {Heat} heat
   * @param {{ x: (x: number) => string, value: (value: number) => string }} words
   */
  function draw({ edges, hosts, is_cut }, words) {
    const ranks = hosts.flatMap(([, own]) => own);
    const scale = scaleOf(
      ranks.map(([, cells]) => cells),
      plain.checked,
    );
    const height = ranks.length > MANY ? 2 : Math.max(4, Math.min(18, Math.floor(360 / ranks.length)));
    const [above, below, odd] = ["stuck", "accent", "odd"].map(colour);
    map.classList.toggle("many", ranks.length > MANY);
    map.replaceChildren(
      ...hosts.map(([host, own]) => {
        const members = nameRanks(own.map(([rank]) => rank));
        const canvas = h("canvas", {
          width: edges.length,
          height: own.length,
          role: "img",
          ariaLabel: `${host}: ${members}`,
        });
        const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
        own.forEach(([, cells], y) =>
          cells.forEach((value, x) => {
            const strength = typeof value === "number" ? scale.strength(value, x) : 1;
            [context.fillStyle, context.globalAlpha] = [
              typeof value === "string" ? odd : strength > 0 ? above : below,
              Math.min(1, plain.checked ? strength : strength ** 2),
            ];
            if (value !== null) context.fillRect(x, y, 1, 1);
          }),
        );
        /** @param {MouseEvent} mouseEvent */
        const cellAt = ({ offsetX, offsetY }) =>
          /** @type {const} */ ([
            own[Math.max(0, Math.min(own.length - 1, Math.floor(offsetY / height)))],
            Math.max(0, Math.min(edges.length - 1, Math.floor((offsetX / canvas.clientWidth) * edges.length))),
          ]);
        canvas.style.height = `${height * own.length}px`;
        canvas.onclick = (event) => chooseRank(cellAt(event)[0][0]);
        canvas.onpointermove = (event) => {
          const [[rank, cells], x] = cellAt(event);
          const value = cells[x];
          const shown = typeof value === "number" ? words.value(value) : (value ?? "no value");
          readout.textContent = `Rank ${rank} on ${host}, from ${words.x(edges[x])}: ${shown}`;
        };
        return h(
          "div.host",
          h("span", { title: canvas.ariaLabel ?? "" }, host, height * own.length >= 26 && h("div", members)),
          canvas,
        );
      }),
    );
    if (!edges.length) return legend.replaceChildren("There is nothing to show here.");
    const ends = plain.checked
      ? scale.ends.map(words.value)
      : [`${words.value(scale.ends[1])} below`, `${words.value(scale.ends[1])} above the median rank`];
    const odds = plain.checked || ranks.length < 3 ? [] : standingOut(ranks, scale);
    const logging = ranks.filter(([, cells]) => cells.some((value) => value !== null));
    const faulty = ranks
      .flatMap(([rank, cells]) => (cells.some((value) => typeof value === "string") ? [rank] : []))
      .sort((a, b) => a - b);
    const parts = [
      h(
        "span",
        `The first column is from ${words.x(edges[0])}, and the last from ${words.x(edges[edges.length - 1])}` +
          (is_cut ? "; zoom a curve to see earlier steps" : ""),
      ),
      scale.ends[0] < scale.ends[1]
        ? h("span", ends[0], h(plain.checked ? "span.ramp.plain" : "span.ramp"), ends[1])
        : !faulty.length && h("span", logging.length > 1 ? "The ranks do not differ." : "Only one rank has values."),
      faulty.length > 0 && h("span", h("span.dot.odd"), `NaN or an infinity on ${nameRanks(faulty)}`),
      h(
        "span.row",
        odds.length > 0 && "Far from the rest:",
        odds.map((rank) => h("button.chip", { onclick: () => chooseRank(rank) }, `rank ${rank}`)),
      ),
    ];
    legend.replaceChildren(...parts.filter((part) => part !== false));
  }

  /** @param {Overview} overview */
  function show({ run: detail, keys, has_waiting, revision }) {
    const names = keys
      .filter((each) => each.kinds.includes("number"))
      .map((each) => each.name)
      .slice(0, MOST_KEYS)
      .sort(byName);
    const options = /** @type {Entry[]} */ ([
      ...(has_waiting ? [[WAITING, "Time spent waiting"]] : []),
      ...names.map((name) => [`key:${name}`, name]),
    ]);
    if ((card.hidden = detail.world_size < 2 || !options.length)) return;
    const chosen =
      read("heat") || (options.find(([value]) => value === WAITING || /loss/i.test(value)) ?? options[0])[0];
    [key, span, plain.checked] = [chosen === WAITING ? undefined : chosen.slice(4), zoomOn("step"), !!read("plain")];
    choice.show(options, chosen);
    const beat = Math.floor(Date.now() / (detail.world_size > MANY ? 15_000 : 2000)); // it reads every rank's values
    card.want([key, span, plain.checked], detail.state === "running" ? [beat] : revision);
  }

  const scheme = matchMedia("(prefers-color-scheme: dark)");
  scheme.onchange = () => redraw();
  return Object.assign(card, { show, dispose: () => (scheme.onchange = null) });
}

/** @param {Value[]} values */
const numbers = (values) => values.filter((value) => typeof value === "number").sort((a, b) => a - b);
/** @param {number[]} sorted */
const median = (sorted) => (sorted[(sorted.length - 1) >> 1] + sorted[sorted.length >> 1]) / 2 || 0;

/**
 * A falling loss would hide the ranks' differences, so each column is set against its own median.
 * @param {Value[][]} rows
 * @param {boolean} isPlain
 * @returns {HeatScale}
 */
function scaleOf(rows, isPlain) {
  if (isPlain) {
    const all = numbers(rows.flat());
    const [low, high] = [all[0] ?? 0, all.at(-1) ?? 0];
    return { ends: [low, high], strength: (value) => 0.05 + (0.95 * (value - low)) / (high - low || 1) };
  }
  const medians = (rows[0] ?? []).map((_, x) => median(numbers(rows.map((row) => row[x]))));
  const distances = numbers(
    rows.flatMap((row) => row.map((value, x) => (typeof value === "number" ? Math.abs(value - medians[x]) : null))),
  );
  const full = Math.min(distances.at(-1) ?? 0, FULL_AT * median(distances) || Infinity);
  return { ends: [-full, full], strength: (value, x) => (value - medians[x]) / (full || 1) };
}

/**
 * The few ranks that are far from the median for most of the time.
 * @param {HeatRank[]} ranks
 * @param {HeatScale} scale
 */
function standingOut(ranks, { strength }) {
  const usual = ranks.map(([rank, cells]) => [
    rank,
    Math.abs(median(numbers(cells.map((value, x) => (typeof value === "number" ? strength(value, x) : null))))),
  ]);
  return usual
    .filter(([, distance]) => distance > 0.6)
    .sort((a, b) => b[1] - a[1])
    .slice(0, 8)
    .map(([rank]) => rank);
}
