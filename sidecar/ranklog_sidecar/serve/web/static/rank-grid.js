// A square for each rank, coloured by its health. Choosing ranks shows their facts and their own curves.

import { go, readAll } from "./address.js";
import { h, region } from "./dom.js";
import { badge } from "./widgets.js";
import { duration, nameRanks } from "./words.js";

const MOST_CHOSEN = 8;
const MOST_AILING_DESCRIBED = 4;
/** With more ranks, the squares are too small for their numbers. */
const MOST_NUMBERED = 64;
const RANKS_PER_JUMP = 64;
const WELL = ["running", "finished", "waiting", "stopped", "absent"];
/** @type {Record<string, number | undefined>} */
const MOVES = {
  ArrowLeft: -1,
  ArrowRight: 1,
  ArrowUp: -RANKS_PER_JUMP,
  ArrowDown: RANKS_PER_JUMP,
};

/** @param {RankView | undefined} rank */
function healthOf(rank) {
  if (!rank) return "absent";
  return rank.health === "ok" ? rank.state : rank.health;
}

function clicked() {
  const texts = readAll("rank").filter((text) => /^\d{1,5}$/.test(text));
  const ranks = new Set(texts.map(Number));
  return [...ranks].slice(-MOST_CHOSEN);
}

/**
 * Chooses a rank, or lets go of one that is chosen.
 * @param {number} rank
 */
export function chooseRank(rank) {
  const before = clicked();
  if (before.includes(rank)) go({ rank: before.filter((other) => other !== rank) });
  else go({ rank: [...before, rank].slice(-MOST_CHOSEN) });
}

/** @param {RankView} rank */
function describe(rank) {
  const parts = [`${rank.host}, pid ${rank.pid}`];
  if (rank.step !== null) parts.push(`step ${rank.step}`);
  for (const [section, seconds] of Object.entries(rank.timers)) parts.push(`${section} ${duration(seconds)}`);
  return parts.join(" · ");
}

/** @param {[health: string, ranks: number[]][]} groups */
function describeLegend(groups) {
  return groups.map(([health, members]) => h("span", badge(health), nameRanks(members)));
}

/** @param {RankView[]} ranks */
function describeDetails(ranks) {
  return ranks.map((rank) => h("div.rank", h("strong", `rank ${rank.rank}`), h("span.quiet", describe(rank))));
}

/**
 * The ranks of each health, with the smallest group first.
 * @param {(RankView | undefined)[]} ranks
 */
function groupedByHealth(ranks) {
  /** @type {Map<string, number[]>} */
  const groups = new Map();
  for (const [n, rank] of ranks.entries()) {
    const health = healthOf(rank);
    const members = groups.get(health) ?? [];
    members.push(n);
    groups.set(health, members);
  }
  return [...groups].sort(([, a], [, b]) => a.length - b.length);
}

export function rankGrid() {
  /** @type {(RankView | undefined)[]} */
  let ranks = [];
  const squares = h("div.squares", { role: "group", ariaLabel: "Ranks. Arrows move between them.", onkeydown });
  const legend = region("div.health", describeLegend);
  const details = region("div", describeDetails);

  function ailing() {
    const unwell = ranks.filter(Boolean).filter((rank) => !WELL.includes(healthOf(rank)));
    return unwell.map((rank) => rank.rank);
  }

  /**
   * The grid is one stop for Tab, however many ranks it has.
   * @param {KeyboardEvent} event
   */
  function onkeydown(event) {
    const move = MOVES[event.key];
    if (move === undefined) return;
    const all = [...squares.children];
    const from = all.findIndex((square) => square === event.target);
    const to = all[from + move];
    if (!(to instanceof HTMLElement)) return;
    event.preventDefault();
    to.focus();
  }

  /** Until the viewer chooses, the ailing ranks and then the lowest. */
  function chosen() {
    const present = ranks.filter(Boolean).map((rank) => rank.rank);
    const fallback = [...new Set([...ailing(), ...present])].slice(0, MOST_CHOSEN);
    const numbers = clicked().length ? clicked() : fallback;
    return numbers.toSorted((a, b) => a - b);
  }

  /**
   * @param {RankView[]} views
   * @param {number} size
   */
  function show(views, size) {
    ranks = Array.from({ length: size });
    for (const view of views) ranks[view.rank] = view;
    if (squares.children.length !== size) makeSquares(size);
    const pressed = clicked();
    for (const [n, rank] of ranks.entries()) {
      const health = healthOf(rank);
      const title = `rank ${n}: ${health}`;
      Object.assign(squares.children[n], {
        className: WELL.includes(health) ? `is-${health}` : `is-${health} ailing`,
        title: rank ? `${title} · ${describe(rank)}` : title,
        ariaPressed: pressed.includes(n),
      });
    }
    legend.show(groupedByHealth(ranks));
    const described = pressed.length ? pressed : ailing().slice(0, MOST_AILING_DESCRIBED);
    details.show(described.map((n) => ranks[n]).filter(Boolean));
  }

  /** @param {number} size */
  function makeSquares(size) {
    const isDense = size > MOST_NUMBERED;
    squares.className = isDense ? "squares dense" : "squares";
    const buttons = ranks.map((_, n) => {
      const tabIndex = n === 0 ? 0 : -1;
      return h("button", { tabIndex, onclick: () => chooseRank(n) }, isDense ? "" : n);
    });
    squares.replaceChildren(...buttons);
  }

  return Object.assign(h("section.card", h("h2", "Ranks"), squares, legend, details), { show, chosen });
}
