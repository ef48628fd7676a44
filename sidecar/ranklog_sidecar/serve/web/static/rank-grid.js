// A square for each rank, coloured by its health. Choosing ranks shows their facts and their own curves.

import { badge, duration, h, nameRanks, region } from "./dom.js";

const MOST_CHOSEN = 8;
const WELL = ["running", "finished", "waiting", "stopped", "absent"];

const healthOf = (/** @type {RankView | undefined} */ rank) => (!rank ? "absent" : rank.health === "ok" ? rank.state : rank.health);

function describe(/** @type {RankView} */ rank) {
  const timers = Object.entries(rank.timers).map(([section, seconds]) => `${section} ${duration(seconds)}`);
  return [`${rank.host}, pid ${rank.pid}`, rank.step !== null && `step ${rank.step}`, ...timers].filter(Boolean).join(" · ");
}

export function rankGrid(/** @type {(any: boolean) => void} */ onChoice) {
  let /** @type {(RankView | undefined)[]} */ ranks = [];
  let /** @type {number[]} */ chosen = [];
  const squares = h("div.squares");
  const legend = region("div.health", (/** @type {[string, number[]][]} */ groups) => groups.map(([health, members]) => h("span", badge(health), nameRanks(members))));
  const details = region("div", (/** @type {RankView[]} */ shown) => shown.map((rank) => h("div.rank", h("strong", `rank ${rank.rank}`), h("span.quiet", describe(rank)))));
  const card = /** @type {RankGrid} */ (h("section.card", h("h2", "Ranks"), squares, legend, details));
  const ailing = () => ranks.filter(Boolean).filter((rank) => !WELL.includes(healthOf(rank))).map((rank) => rank.rank);

  function choose(/** @type {number} */ number) {
    chosen = chosen.includes(number) ? chosen.filter((other) => other !== number) : [...chosen, number].slice(-MOST_CHOSEN);
    onChoice(chosen.length > 0);
  }

  /** Until the viewer chooses, the ailing ranks and then the lowest. */
  card.chosen = () => {
    const fallback = [...new Set([...ailing(), ...ranks.filter(Boolean).map((rank) => rank.rank)])];
    return (chosen.length ? chosen : fallback.slice(0, MOST_CHOSEN)).toSorted((a, b) => a - b);
  };

  card.show = (views, size) => {
    ranks = Array.from({ length: size });
    for (const view of views) ranks[view.rank] = view;
    if (squares.children.length !== size) {
      squares.className = size > 64 ? "squares dense" : "squares";
      squares.replaceChildren(...ranks.map((_, n) => h("button", { onclick: () => choose(n) }, size <= 64 && n)));
    }
    const /** @type {Map<string, number[]>} */ groups = new Map();
    ranks.forEach((rank, n) => {
      const health = healthOf(rank);
      (groups.get(health) ?? groups.set(health, []).get(health))?.push(n);
      Object.assign(squares.children[n], {
        className: `is-${health}${WELL.includes(health) ? "" : " ailing"}`,
        title: `rank ${n}: ${health}${rank ? ` · ${describe(rank)}` : ""}`,
        ariaPressed: chosen.includes(n),
      });
    });
    legend.show([...groups].sort((a, b) => a[1].length - b[1].length));
    details.show((chosen.length ? chosen : ailing().slice(0, 4)).map((n) => ranks[n]).filter(Boolean));
  };
  return card;
}
