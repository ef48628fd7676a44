// What the ranks printed, with a search.

import { read, typed } from "./address.js";
import { get } from "./api.js";
import { h, lazily } from "./dom.js";

/** @param {Reference} run */
export function consoleCard(run) {
  /** @type {number | null} */
  let before = null;
  let isPagedBack = false;
  let asked = "";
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
  const [lines, absence] = [h("pre.console", { tabIndex: 0 }), h("p.quiet")];
  const earlier = h(
    "button.more",
    {
      hidden: true,
      onclick: () => load(before ?? undefined).catch((error) => (absence.textContent = error.message)),
    },
    "Show earlier lines",
  );
  const query = () => ({
    run,
    search: read("find"),
    rank: /^\d{1,5}$/.test(read("console")) ? Math.min(65_535, Number(read("console"))) : undefined,
  });

  /** @param {number} [from] where the lines that are shown begin */
  async function load(from) {
    const wanted = JSON.stringify(query());
    const isSame = wanted === asked;
    if (isSame && isPagedBack && !from) return; // new lines must not take away what the viewer has dug up
    const page = await get("console", { ...query(), before: from });
    if (from && (from !== before || wanted !== asked)) return;
    const wasAtEnd = lines.scrollTop + lines.clientHeight >= lines.scrollHeight - 8;
    const rows = page.lines.map(([number, text, stderr]) =>
      h(stderr ? "div.stderr" : "div", h("span.quiet", `[rank ${number}] `), text),
    );
    if (from) lines.prepend(...rows);
    else if (!isSame || wasAtEnd) lines.replaceChildren(...rows);
    else return;
    [before, isPagedBack, asked, lines.hidden, earlier.hidden] = [
      page.before,
      !!from,
      wanted,
      !lines.hasChildNodes(),
      page.before === null,
    ];
    absence.textContent = lines.hidden
      ? query().search || query().rank !== undefined
        ? "No line matches."
        : "Nothing is printed so far."
      : "";
    lines.scrollTop = from ? 0 : lines.scrollHeight;
  }

  const card = lazily(
    h("section.card.output", h("div.row", h("h2", "Console"), rank, search), earlier, lines, absence),
    () => load(),
  );

  /**
   * @param {number} version
   * @param {number} size
   */
  function show(version, size) {
    if (rank.value !== read("console")) rank.value = read("console");
    if (search.value !== read("find")) search.value = read("find");
    [card.hidden, rank.max, rank.hidden] = [!version, String(size - 1), size < 2 && !rank.value];
    card.want(query(), version);
  }

  return Object.assign(card, { show });
}
