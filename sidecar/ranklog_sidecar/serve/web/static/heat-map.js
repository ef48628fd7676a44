// A heat map and its legend. Each host has a canvas with one pixel for each cell, which the style sheet stretches.

import { h } from "./dom.js";
import { plainScale, relativeScale, standingOut } from "./heat-scale.js";
import { colour } from "./paint.js";
import { chooseRank } from "./rank-grid.js";
import { nameRanks } from "./words.js";

export const MANY_RANKS = 128;
/** With fewer, no rank can be told from the rest. */
const FEWEST_TO_STAND_OUT = 3;

// These are in pixels.
const USUAL_MAP_HEIGHT = 360;
const RANK_HEIGHT = { ofMany: 2, least: 4, most: 18 };
const TWO_LINES_OF_TEXT = 26;

/**
 * @param {Heat} heat
 * @param {HeatWords} words
 * @param {boolean} isPlain whether it colours the values themselves, and not their distance from the median rank
 * @param {HTMLElement} readout it tells of the cell under the pointer
 */
export function describeHeat(heat, words, isPlain, readout) {
  const ranks = heat.hosts.flatMap(([, own]) => own);
  const rows = ranks.map(([, cells]) => cells);
  /** @type {HeatStyle} */
  const style = {
    isPlain,
    words,
    scale: isPlain ? plainScale(rows) : relativeScale(rows),
    rankHeight: rankHeightFor(ranks.length),
    colours: { above: colour("stuck"), below: colour("accent"), notFinite: colour("odd") },
  };
  return {
    hasManyRanks: ranks.length > MANY_RANKS,
    hosts: heat.hosts.map(([host, own]) => describeHost(host, own, heat.edges, style, readout)),
    legend: describeLegend(heat, ranks, style),
  };
}

/** @param {number} ranks */
function rankHeightFor(ranks) {
  if (ranks > MANY_RANKS) return RANK_HEIGHT.ofMany;
  return clamped(Math.floor(USUAL_MAP_HEIGHT / ranks), RANK_HEIGHT.least, RANK_HEIGHT.most);
}

/**
 * @param {number} value
 * @param {number} least
 * @param {number} most
 */
const clamped = (value, least, most) => Math.max(least, Math.min(most, value));

/**
 * @param {string} host
 * @param {HeatRank[]} ranks
 * @param {number[]} edges the x at which each column begins
 * @param {HeatStyle} style
 * @param {HTMLElement} readout
 */
function describeHost(host, ranks, edges, style, readout) {
  const { words, rankHeight } = style;
  const members = nameRanks(ranks.map(([rank]) => rank));
  const title = `${host}: ${members}`;
  const height = rankHeight * ranks.length;
  const canvas = h("canvas", { width: edges.length, height: ranks.length, role: "img", ariaLabel: title });
  canvas.style.height = `${height}px`;
  const context = canvas.getContext("2d");
  if (context) paintCells(context, ranks, style);

  /** @param {MouseEvent} event */
  function cellAt({ offsetX, offsetY }) {
    const row = clamped(Math.floor(offsetY / rankHeight), 0, ranks.length - 1);
    const shareOfWidth = offsetX / canvas.clientWidth;
    const column = clamped(Math.floor(shareOfWidth * edges.length), 0, edges.length - 1);
    const [rank, cells] = ranks[row];
    return { rank, x: edges[column], value: cells[column] };
  }
  canvas.onclick = (event) => chooseRank(cellAt(event).rank);
  canvas.onpointermove = (event) => {
    const { rank, x, value } = cellAt(event);
    const shown = typeof value === "number" ? words.value(value) : (value ?? "no value");
    readout.textContent = `Rank ${rank} on ${host}, from ${words.x(x)}: ${shown}`;
  };

  const label = h("span", { title }, host, height >= TWO_LINES_OF_TEXT && h("div", members));
  return h("div.host", label, canvas);
}

/**
 * @param {CanvasRenderingContext2D} context
 * @param {HeatRank[]} ranks
 * @param {HeatStyle} style
 */
function paintCells(context, ranks, { isPlain, scale, colours }) {
  for (const [row, [, cells]] of ranks.entries()) {
    for (const [column, value] of cells.entries()) {
      if (typeof value === "number") {
        const strength = scale.strength(value, column);
        context.fillStyle = strength > 0 ? colours.above : colours.below;
        // Squaring drops the sign, and keeps small distances pale.
        context.globalAlpha = Math.min(1, isPlain ? strength : strength ** 2);
      } else {
        context.fillStyle = colours.notFinite;
        context.globalAlpha = 1;
      }
      if (value !== null) context.fillRect(column, row, 1, 1);
    }
  }
}

/**
 * @param {Heat} heat
 * @param {HeatRank[]} ranks
 * @param {HeatStyle} style
 * @returns {(Node | string)[]}
 */
function describeLegend({ edges, is_cut }, ranks, style) {
  if (!edges.length) return ["There is nothing to show here."];
  const { isPlain, scale, words } = style;
  const first = words.x(edges[0]);
  const last = words.x(edges[edges.length - 1]);
  const advice = is_cut ? "; zoom a curve to see earlier steps" : "";
  const parts = [h("span", `The first column is from ${first}, and the last from ${last}${advice}`)];

  const faulty = ranksWith(ranks, (value) => typeof value === "string");
  const [low, high] = scale.ends;
  if (low < high) {
    parts.push(describeRamp(style));
  } else if (!faulty.length) {
    const logging = ranksWith(ranks, (value) => value !== null);
    parts.push(h("span", logging.length > 1 ? "The ranks do not differ." : "Only one rank has values."));
  }
  if (faulty.length) parts.push(h("span", h("span.dot.odd"), `NaN or an infinity on ${nameRanks(faulty)}`));

  const outliers = isPlain || ranks.length < FEWEST_TO_STAND_OUT ? [] : standingOut(ranks, scale);
  const chips = outliers.map((rank) => h("button.chip", { onclick: () => chooseRank(rank) }, `rank ${rank}`));
  parts.push(h("span.row", chips.length > 0 && "Far from the rest:", chips));
  return parts;
}

/** @param {HeatStyle} style */
function describeRamp({ isPlain, scale, words }) {
  const [low, high] = scale.ends;
  if (isPlain) return h("span", words.value(low), h("span.ramp.plain"), words.value(high));
  const distance = words.value(high);
  return h("span", `${distance} below`, h("span.ramp"), `${distance} above the median rank`);
}

/**
 * The ranks that have such a cell, in order.
 * @param {HeatRank[]} ranks
 * @param {(value: Value) => boolean} isSuch
 */
function ranksWith(ranks, isSuch) {
  const found = ranks.filter(([, cells]) => cells.some(isSuch));
  return found.map(([rank]) => rank).sort((a, b) => a - b);
}
