// A square for each rank, coloured by its health. Choosing ranks shows their facts and their own curves.

import { go, readAll } from "./address.js";
import { h, region } from "./dom.js";
import { badge } from "./widgets.js";
import { duration, nameRanks } from "./words.js";

const MOST_CHOSEN = 8;
const WELL = ["running", "finished", "waiting", "stopped", "absent"];
/** @type {Record<string, number | undefined>} */
const MOVES = {
  ArrowLeft: -1,
  ArrowRight: 1,
  ArrowUp: -64,
  ArrowDown: 64,
};

/** @param {RankView | undefined} rank */
const healthOf = (rank) => (!rank ? "absent" : rank.health === "ok" ? rank.state : rank.health);

const clicked = () =>
  [
    ...new Set(
      readAll("rank")
        .filter((text) => /^\d{1,5}$/.test(text))
        .map(Number),
    ),
  ].slice(-MOST_CHOSEN);

/** @param {number} rank */
export function chooseRank(rank) {
  go({
    rank: clicked().includes(rank)
      ? clicked().filter((other) => other !== rank)
      : [...clicked(), rank].slice(-MOST_CHOSEN),
  });
}

/** @param {RankView} rank */
function describe(rank) {
  const timers = Object.entries(rank.timers).map(([section, seconds]) => `${section} ${duration(seconds)}`);
  return [`${rank.host}, pid ${rank.pid}`, rank.step !== null && `step ${rank.step}`, ...timers]
    .filter(Boolean)
    .join(" · ");
}

export function rankGrid() {
  /** @type {(RankView | undefined)[]} */
  let ranks = [];
  const squares = h("div.squares", { role: "group", ariaLabel: "Ranks. Arrows move between them.", onkeydown });
  const legend = region(
    "div.health",
    /** @param {[string, number[]][]} groups */
    (groups) => groups.map(([health, members]) => h("span", badge(health), nameRanks(members))),
  );
  const details = region(
    "div",
    /** @param {RankView[]} shown */
    (shown) => shown.map((rank) => h("div.rank", h("strong", `rank ${rank.rank}`), h("span.quiet", describe(rank)))),
  );
  const ailing = () =>
    ranks
      .filter(Boolean)
      .filter((rank) => !WELL.includes(healthOf(rank)))
      .map((rank) => rank.rank);

  /**
   * The grid is one stop for Tab, however many ranks it has.
   * @param {KeyboardEvent} event
   */
  function onkeydown(event) {
    const all = /** @type {HTMLElement[]} */ ([...squares.children]);
    const from = /** @type {HTMLElement} */ (event.target);
    const to = all[all.indexOf(from) + (MOVES[event.key] ?? NaN)];
    if (to) (event.preventDefault(), to.focus());
  }

  /** Until the viewer chooses, the ailing ranks and then the lowest. */
  function chosen() {
    const fallback = [...new Set([...ailing(), ...ranks.filter(Boolean).map((rank) => rank.rank)])];
    return (clicked().length ? clicked() : fallback.slice(0, MOST_CHOSEN)).toSorted((a, b) => a - b);
  }

  /**
   * @param {RankView[]} views
   * @param {number} size
   */
  function show(views, size) {
    ranks = Array.from({ length: size });
    for (const view of views) ranks[view.rank] = view;
    if (squares.children.length !== size) {
      squares.className = size > 64 ? "squares dense" : "squares";
      squares.replaceChildren(
        ...ranks.map((_, n) => h("button", { tabIndex: n ? -1 : 0, onclick: () => chooseRank(n) }, size <= 64 && n)),
      );
    }
    /** @type {Map<string, number[]>} */
    const groups = new Map();
    const pressed = clicked();
    ranks.forEach((rank, n) => {
      const health = healthOf(rank);
      (groups.get(health) ?? groups.set(health, []).get(health))?.push(n);
      Object.assign(squares.children[n], {
        className: `is-${health}${WELL.includes(health) ? "" : " ailing"}`,
        title: `rank ${n}: ${health}${rank ? ` · ${describe(rank)}` : ""}`,
        ariaPressed: pressed.includes(n),
      });
    });
    legend.show([...groups].sort((a, b) => a[1].length - b[1].length));
    details.show((pressed.length ? pressed : ailing().slice(0, 4)).map((n) => ranks[n]).filter(Boolean));
  }

  return Object.assign(h("section.card", h("h2", "Ranks"), squares, legend, details), { show, chosen });
}
