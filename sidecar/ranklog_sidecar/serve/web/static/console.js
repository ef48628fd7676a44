// What the ranks printed, with a search. New lines are added at the end, wherever the viewer has scrolled to.

import { read, typed } from "./address.js";
import { get } from "./api.js";
import { h, lazily } from "./dom.js";
import { clock, date } from "./words.js";

const MOST_WHILE_FOLLOWING = 2000;

/** @param {Reference} run */
export function consoleCard(run) {
  /** @type {ConsolePage["lines"]} */
  let shown = [];
  /** @type {number | null} */
  let before = null;
  let newest = 0;
  let asked = "";
  let attempts = 1;
  const rank = h("input", {
    type: "number",
    min: "0",
    placeholder: "All ranks",
    ariaLabel: "Console of rank",
    oninput: typed("console"),
  });
  const search = h("input", {
    type: "search",
    placeholder: "Search the output",
    ariaLabel: "Search the output",
    oninput: typed("find"),
  });
  const lines = h("pre.console", { tabIndex: 0, onscroll: () => (toEnd.hidden ||= isAtEnd()) });
  const absence = h("p.quiet");
  const earlier = h(
    "button.more",
    { hidden: true, onclick: () => loadEarlier().catch((error) => (absence.textContent = error.message)) },
    "Show earlier lines",
  );
  const toEnd = h(
    "button.more",
    { hidden: true, onclick: () => (lines.scrollTop = lines.scrollHeight) },
    "New lines ↓",
  );
  const isAtEnd = () => lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 8;
  const query = () => ({
    run,
    search: read("find"),
    rank: /^\d{1,5}$/.test(read("console")) ? Math.min(65_535, Number(read("console"))) : undefined,
  });

  /**
   * The daemon searches only so far at a time, so this goes on until it finds a line or the start.
   * @param {{ before?: number, after?: number }} range
   */
  async function find(range) {
    const own = query();
    const first = await get("console", { ...own, ...range });
    let page = first;
    while (!page.lines.length && page.before !== null && JSON.stringify(own) === JSON.stringify(query())) {
      absence.textContent = "Searching earlier lines…";
      page = await get("console", { ...own, ...range, before: page.before });
    }
    return { ...page, newest: first.newest };
  }

  async function follow() {
    const wanted = JSON.stringify(query());
    const isSame = wanted === asked;
    const page = await find({ after: isSame ? newest : 0 });
    const wasAtEnd = isAtEnd();
    const startsAnew = !isSame || page.before !== null || (wasAtEnd && shown.length > MOST_WHILE_FOLLOWING);
    if (isSame && startsAnew && !wasAtEnd) await fillGap(page);
    else if (startsAnew) replace(isSame ? await find({}) : page);
    else append(page);
    asked = wanted;
    describe();
    if (!isSame || wasAtEnd) lines.scrollTop = lines.scrollHeight;
    toEnd.hidden = isAtEnd() || (toEnd.hidden && !page.lines.length);
  }

  /**
   * More has come than one page holds, and the viewer is reading further up.
   * @param {ConsolePage} page
   */
  async function fillGap(page) {
    const found = [...page.lines];
    let from = page.before;
    while (from !== null && found.length < 5 * MOST_WHILE_FOLLOWING) {
      const more = await find({ after: newest, before: from });
      found.unshift(...more.lines);
      from = more.before;
    }
    if (from === null) append({ ...page, lines: found });
    else replace(page);
  }

  /** @param {ConsolePage} page */
  function replace(page) {
    [shown, before] = [[], page.before];
    lines.replaceChildren();
    append(page);
  }

  /** @param {ConsolePage} page */
  function append(page) {
    shown.push(...page.lines);
    lines.append(...page.lines.map(describeLine));
    newest = page.newest;
  }

  async function loadEarlier() {
    const [from, wanted] = [before, asked];
    const page = await find({ before: from ?? undefined });
    if (from !== before || wanted !== asked) return;
    shown.unshift(...page.lines);
    lines.prepend(...page.lines.map(describeLine));
    [before, lines.scrollTop] = [page.before, 0];
    describe();
  }

  /** @param {ConsolePage["lines"][number]} line */
  function describeLine([, ownRank, attempt, time, text, stderr]) {
    const when = `${clock(time)}${attempts > 1 ? ` attempt ${attempt}` : ""} `;
    return h(
      stderr ? "div.stderr" : "div",
      h("time.quiet", { title: date(time) }, when),
      h("span.line", h("span.quiet", `[rank ${ownRank}] `), text),
    );
  }

  function describe() {
    const isFiltered = query().search || query().rank !== undefined;
    lines.hidden = !shown.length;
    earlier.hidden = before === null;
    absence.textContent = shown.length ? "" : isFiltered ? "No line matches." : "Nothing is printed so far.";
  }

  const heading = h("div.row", h("h2", "Console"), rank, search);
  const card = lazily(h("section.card.output", heading, earlier, lines, toEnd, absence), follow);

  /**
   * @param {number} version
   * @param {RunDetail} detail
   */
  function show(version, detail) {
    if (rank.value !== read("console")) rank.value = read("console");
    if (search.value !== read("find")) search.value = read("find");
    card.hidden = !version;
    rank.max = String(detail.world_size - 1);
    rank.hidden = detail.world_size < 2 && !rank.value;
    if (attempts !== detail.attempts) {
      attempts = detail.attempts;
      lines.replaceChildren(...shown.map(describeLine));
    }
    card.want(query(), version);
  }

  return Object.assign(card, { show });
}
