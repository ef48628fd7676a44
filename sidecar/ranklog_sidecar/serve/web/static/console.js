// What the ranks printed, with a search. New lines are added at the end, wherever the viewer has scrolled to.

import { read, typed } from "./address.js";
import { get } from "./api.js";
import { h } from "./dom.js";
import { lazily } from "./lazily.js";
import { clock, date } from "./words.js";

const MOST_WHILE_FOLLOWING = 2000;
const MOST_IN_A_GAP = 10_000;
const HIGHEST_RANK = 65_535;
/** Within so many pixels of the end, the viewer counts as following the output. */
const NEAR_THE_END = 8;

/** @param {Reference} run */
export function consoleCard(run) {
  /** @type {ConsolePage["lines"]} */
  let shown = [];
  /** @type {number | null} The line before which there may be more to show. */
  let before = null;
  let newest = 0;
  /** The query, as JSON, that the lines on show answer. */
  let shownQuery = "";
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
  const lines = h("pre.console", { tabIndex: 0, onscroll: onScroll });
  const absence = h("p.quiet");
  const earlier = h("button.more", { hidden: true, onclick: onEarlier }, "Show earlier lines");
  const toEnd = h("button.more", { hidden: true, onclick: scrollToEnd }, "New lines ↓");
  const isAtEnd = () => lines.scrollTop + lines.clientHeight >= lines.scrollHeight - NEAR_THE_END;
  const query = () => ({ run, search: read("find"), rank: chosenRank() });

  function onScroll() {
    if (!toEnd.hidden && isAtEnd()) toEnd.hidden = true;
  }

  function scrollToEnd() {
    lines.scrollTop = lines.scrollHeight;
  }

  function onEarlier() {
    loadEarlier().catch((error) => {
      absence.textContent = error.message;
    });
  }

  /**
   * The daemon searches only so far at a time, so this goes on until it finds a line or the start.
   * @param {{ before?: number, after?: number }} range
   */
  async function fetchLines(range) {
    const own = query();
    const isStillWanted = () => JSON.stringify(own) === JSON.stringify(query());
    const first = await get("console", { ...own, ...range });
    let page = first;
    while (!page.lines.length && page.before !== null && isStillWanted()) {
      absence.textContent = "Searching earlier lines…";
      page = await get("console", { ...own, ...range, before: page.before });
    }
    return { ...page, newest: first.newest };
  }

  async function follow() {
    const wantedQuery = JSON.stringify(query());
    const isNewQuery = wantedQuery !== shownQuery;
    const page = await fetchLines({ after: isNewQuery ? 0 : newest });
    const wasAtEnd = isAtEnd();
    const leavesAGap = page.before !== null;
    const isTooLong = shown.length > MOST_WHILE_FOLLOWING;

    if (isNewQuery) replace(page);
    else if (wasAtEnd && (leavesAGap || isTooLong)) replace(await fetchLines({}));
    else if (leavesAGap) await fillGap(page);
    else append(page);

    shownQuery = wantedQuery;
    describe();
    if (isNewQuery || wasAtEnd) scrollToEnd();
    if (isAtEnd()) toEnd.hidden = true;
    else if (page.lines.length) toEnd.hidden = false;
  }

  /**
   * More has come than one page holds, and the viewer is reading further up.
   * @param {ConsolePage} page
   */
  async function fillGap(page) {
    const found = [...page.lines];
    let from = page.before;
    while (from !== null && found.length < MOST_IN_A_GAP) {
      const more = await fetchLines({ after: newest, before: from });
      found.unshift(...more.lines);
      from = more.before;
    }
    if (from === null) append({ ...page, lines: found });
    else replace(page);
  }

  /** @param {ConsolePage} page */
  function replace(page) {
    shown = [];
    before = page.before;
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
    const from = before;
    const forQuery = shownQuery;
    const page = await fetchLines({ before: from ?? undefined });
    const isOutdated = from !== before || forQuery !== shownQuery;
    if (isOutdated) return;
    shown.unshift(...page.lines);
    lines.prepend(...page.lines.map(describeLine));
    before = page.before;
    lines.scrollTop = 0;
    describe();
  }

  /** @param {ConsolePage["lines"][number]} line */
  function describeLine([, ownRank, attempt, time, text, stderr]) {
    const when = attempts > 1 ? `${clock(time)} attempt ${attempt} ` : `${clock(time)} `;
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
    const whyEmpty = isFiltered ? "No line matches." : "Nothing is printed so far.";
    absence.textContent = shown.length ? "" : whyEmpty;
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
    card.updateFor({ choice: query(), dataVersion: version });
  }

  return Object.assign(card, { show });
}

function chosenRank() {
  const text = read("console");
  if (!/^\d{1,5}$/.test(text)) return undefined;
  return Math.min(HIGHEST_RANK, Number(text));
}
