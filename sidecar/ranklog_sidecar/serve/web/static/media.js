// One key's media at one step, with a way back through the steps that have any.

import { DaemonError, get, getBlob, STATUS } from "./api.js";
import { addresses, download, explain, framed, player } from "./content.js";
import { h } from "./dom.js";
import { emptyDrawing } from "./drawing.js";
import { lazily } from "./lazily.js";
import { disposePlotsIn, Plot } from "./plot.js";
import { dialog, grid, longName, moreButton } from "./widgets.js";
import { exact, keyChoice } from "./words.js";

const ITEMS = 32;
const ROWS = 100;

// Python writes NaN and Infinity bare, which JSON does not allow, and a browser would round a long integer. So these
// are put in quotes before a table is parsed. Strings are matched too, so that nothing inside one is taken for them.
const STRING = /"(?:[^"\\]|\\.)*"/;
const NOT_FINITE = /NaN|-?Infinity/;
const LONG_INTEGER = /(?<![\d.])-?\d{16,}(?![\d.eE])/;
const TO_QUOTE = new RegExp(`${STRING.source}|(${NOT_FINITE.source}|${LONG_INTEGER.source})`, "g");

/**
 * @param {Reference} run
 * @param {string} key
 */
export function gallery(run, key) {
  /** @type {unknown} */
  let dataVersion;
  /** @type {Gallery | undefined} */
  let shown;
  let urls = addresses(run);
  /** @type {number | undefined} The index that the viewer has chosen. With none, the newest is shown. */
  let pinned;
  const slider = h("input", { type: "range", min: "0", hidden: true, ariaLabel: `Item of ${key}`, oninput: slide });
  const label = h("span.latest");
  const items = h("div.items");
  const heading = h("div.row", h("h3", { title: key }, longName(key)), slider, label);
  const card = lazily(h("section.card.gallery", heading, items), fetchAndShow);
  const update = () => card.updateFor({ choice: pinned, dataVersion });
  items.addEventListener("play", pinWhatIsShown, { capture: true });

  /** @param {unknown} givenVersion */
  function show(givenVersion) {
    dataVersion = givenVersion;
    update();
  }

  /** At the slider's end, the gallery follows the run again. */
  function slide() {
    pinned = slider.value === slider.max ? undefined : Number(slider.value);
    update();
  }

  /** A new step must not cut a clip off. */
  function pinWhatIsShown() {
    pinned ??= shown?.index;
    update();
  }

  async function fetchAndShow() {
    const index = pinned;
    const found = await get("media", { run, key, index });
    if (contentsOf(found) !== contentsOf(shown)) {
      const freshUrls = addresses(run);
      const byRank = found.items.some((item) => item.rank);
      const figures = await paged(found.items, ITEMS, "item", (item) => figure(run, item, freshUrls, byRank));
      const isPinnedMeanwhile = index === undefined && pinned !== undefined;
      if (isPinnedMeanwhile) {
        freshUrls.free();
        return;
      }
      clear();
      items.replaceChildren(...figures.elements, figures.more);
      const hasTable = found.items.some((item) => item.kind === "table");
      card.classList.toggle("wide", hasTable);
      shown = found;
      urls = freshUrls;
    }
    label.textContent = labelOf(found);
    slider.max = String(found.count - 1);
    slider.hidden = found.count < 2;
    slider.value = String(pinned ?? found.index);
  }

  function clear() {
    disposePlotsIn(items);
    urls.free();
  }

  return Object.assign(card, { show, dispose: clear });
}

/** @param {Gallery | undefined} found */
const contentsOf = (found) => JSON.stringify([found?.step, found?.items]);

/** @param {Gallery} found */
function labelOf({ step, index, count }) {
  if (step === null) return "";
  const position = count > 1 ? ` (${index + 1} of ${count})` : "";
  return `step ${exact(step)}${position}`;
}

/**
 * The first page, and a button that puts the next one after it.
 * @template T
 * @param {T[]} all
 * @param {number} page
 * @param {string} noun
 * @param {(item: T) => Promise<HTMLElement>} make
 */
async function paged(all, page, noun, make) {
  /** @param {number} from */
  const makePage = (from) => Promise.all(all.slice(from, from + page).map(make));
  const elements = await makePage(0);
  const more = h("div.rest");
  function offer() {
    const button = moreButton(all.length - elements.length, page, noun, add);
    more.replaceChildren(button || "");
  }
  async function add() {
    more.replaceChildren(h("span.quiet", "Loading…"));
    const next = await makePage(elements.length).catch(() => []);
    elements[elements.length - 1].after(...next);
    elements.push(...next);
    offer();
    more.querySelector("button")?.focus({ preventScroll: true });
  }
  offer();
  return { elements, more };
}

/**
 * @param {Reference} run
 * @param {Media} item
 * @param {Addresses} urls
 * @param {boolean} byRank
 */
async function figure(run, item, urls, byRank) {
  const caption = [byRank && `rank ${item.rank}`, item.caption].filter(Boolean).join(": ");
  const element = await content(run, item, urls).catch((error) => {
    const isTemporary = error instanceof DaemonError && error.status !== STATUS.notFound;
    if (isTemporary) throw error; // The next poll tries again.
    return h("p.refusal", `This ${item.kind} cannot be shown.`);
  });
  const [file] = item.files;
  const onclick = () => download(run, file).catch(explain);
  const save = file && h("button.plain.save", { ariaLabel: `Download this ${item.kind}`, onclick }, "Download");
  const spec = element.matches(".picture") ? "figure" : "figure.wide";
  return h(spec, element, caption && h("figcaption", caption), save);
}

/**
 * @param {Reference} run
 * @param {Media} item
 * @param {Addresses} urls
 * @returns {Promise<HTMLElement>}
 */
async function content(run, { kind, files: [file, ...images], text, caption }, urls) {
  if (kind === "text") return h("pre", { tabIndex: 0 }, text);
  if (kind === "histogram") {
    /** @type {[number[], number[]]} */
    const bins = JSON.parse(text ?? "");
    return histogram(...bins);
  }
  if (kind === "image" || file.name.endsWith(".gif")) return picture(run, file, await urls.of(file), caption ?? "");
  if (kind === "audio" || kind === "video") return player(kind, await urls.of(file));
  const blob = await getBlob(run, file);
  const source = await blob.text();
  if (kind === "html") return framed(source);
  return loggedTable(run, source, images, urls);
}

/**
 * @param {Reference} run
 * @param {string} source the table's file
 * @param {StoredBlob[]} images those that its cells stand for, which count from 1
 * @param {Addresses} urls
 */
async function loggedTable(run, source, images, urls) {
  const json = source.replace(TO_QUOTE, (match, bare) => (bare ? `"${bare}"` : match));
  /** @type {LoggedTable} */
  const { columns, data } = JSON.parse(json);

  /** @param {Cell} value */
  async function describeCell(value) {
    const image = value?._image ? images[value._image - 1] : undefined;
    if (!image) return h("td", textOf(value));
    return h("td", picture(run, image, await urls.of(image), ""));
  }

  /** @param {Cell[]} row */
  async function describeRow(row) {
    const cells = await Promise.all(row.map(describeCell));
    return h("tr", cells);
  }

  const rows = await paged(data, ROWS, "row", describeRow);
  const table = grid(columns.map(textOf), []);
  table.querySelector("tbody")?.append(...rows.elements);
  return h("div", table, rows.more);
}

/** @param {Json} value */
const textOf = (value) => (typeof value === "string" ? value : JSON.stringify(value));

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 * @param {string} src
 * @param {string} caption
 */
function picture(run, file, src, caption) {
  async function enlarge() {
    const own = addresses(run); // The gallery may move on, and free its address.
    const ownSrc = await own.of(file).catch(() => src);
    const box = dialog(caption || "Image", h("img", { src: ownSrc, alt: caption }));
    box.classList.add("wide");
    box.addEventListener("close", own.free);
  }
  return h(
    "button.picture",
    { ariaLabel: `Enlarge ${caption || "the image"}`, onclick: enlarge },
    h("img", { src, alt: caption }),
  );
}

/**
 * @param {number[]} counts
 * @param {number[]} edges
 */
function histogram(counts, edges) {
  const drawing = emptyDrawing(keyChoice("value"));
  drawing.bars = counts.map((height, n) => [edges[n], edges[n + 1], Number(height)]);
  const plot = new Plot("a histogram");
  plot.draw(drawing);
  return plot.element;
}
