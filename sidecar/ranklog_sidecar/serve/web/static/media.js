// One key's media at one step, with a way back through the steps that have any.

import { get, getBlob } from "./api.js";
import { addresses, download, explain, framed, player } from "./content.js";
import { h, lazily } from "./dom.js";
import { dialog, grid, longName, moreButton } from "./widgets.js";
import { plot } from "./plot.js";
import { exact } from "./words.js";

const ITEMS = 32;
const ROWS = 100;
// Python writes NaN and Infinity bare, which JSON does not allow, and a browser would round a long integer.
const AS_TEXT = /"(?:[^"\\]|\\.)*"|(NaN|-?Infinity|(?<![\d.])-?\d{16,}(?![\d.eE]))/g;

/**
 * @param {Reference} run
 * @param {string} key
 */
export function gallery(run, key) {
  /** @type {unknown} */
  let version;
  /** @type {Gallery | undefined} */
  let shown;
  let urls = addresses(run);
  /** @type {number | undefined} */
  let pinned; // the viewer's choice; until then, the newest
  const slider = h("input", { type: "range", min: "0", hidden: true, ariaLabel: `Item of ${key}`, oninput: slide });
  const [label, items] = [h("span.latest"), h("div.items")];

  function slide() {
    pinned = slider.value === slider.max ? undefined : Number(slider.value);
    card.want(pinned, version);
  }

  const card = lazily(
    h("section.card.gallery", h("div.row", h("h3", { title: key }, longName(key)), slider, label), items),
    async () => {
      const index = pinned;
      const found = await get("media", { run, key, index });
      if (JSON.stringify([found.step, found.items]) !== JSON.stringify([shown?.step, shown?.items])) {
        const fresh = addresses(run);
        const byRank = found.items.some((item) => item.rank);
        const figures = await paged(found.items, ITEMS, "item", (item) => figure(run, item, fresh, byRank));
        if (index === undefined && pinned !== undefined) return fresh.free(); // a clip has begun meanwhile
        clear();
        items.replaceChildren(...figures.elements, figures.more);
        card.classList.toggle(
          "wide",
          found.items.some((item) => item.kind === "table"),
        );
        [shown, urls] = [found, fresh];
      }
      label.textContent =
        found.step === null
          ? ""
          : `step ${exact(found.step)}${found.count > 1 ? ` (${found.index + 1} of ${found.count})` : ""}`;
      Object.assign(slider, { max: found.count - 1, hidden: found.count < 2 }).value = String(pinned ?? found.index);
    },
  );

  function clear() {
    items.querySelectorAll(".plot").forEach((each) => /** @type {Plot} */ (each).dispose());
    urls.free();
  }

  // A new step must not cut a clip off. The slider's end follows the run again.
  items.addEventListener("play", () => card.want((pinned ??= shown?.index), version), { capture: true });
  return Object.assign(card, {
    /** @param {unknown} given */
    show: (given) => card.want(pinned, (version = given)),
    dispose: clear,
  });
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
  const [elements, more] = [await Promise.all(all.slice(0, page).map(make)), h("div.rest")];
  const offer = () => more.replaceChildren(moreButton(all.length - elements.length, page, noun, add) || "");
  async function add() {
    more.replaceChildren(h("span.quiet", "Loading…"));
    const next = await Promise.all(all.slice(elements.length, elements.length + page).map(make)).catch(() => []);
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
    if (error.fromDaemon && error.status !== 404) throw error;
    return h("p.refusal", `This ${item.kind} cannot be shown.`);
  });
  const [file] = item.files;
  const save =
    file &&
    h(
      "button.plain.save",
      { ariaLabel: `Download this ${item.kind}`, onclick: () => download(run, file).catch(explain) },
      "Download",
    );
  return h(element.matches(".picture") ? "figure" : "figure.wide", element, caption && h("figcaption", caption), save);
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
  const source = await (await getBlob(run, file)).text();
  if (kind === "html") return framed(source);
  /** @type {LoggedTable} */
  const { columns, data } = JSON.parse(source.replace(AS_TEXT, (all, bare) => (bare ? `"${bare}"` : all)));
  /** @param {Json} value */
  const words = (value) => (typeof value === "string" ? value : JSON.stringify(value));
  /** @param {Cell} value */
  const cell = async (value) => {
    const image = value?._image && images[value._image - 1];
    return h("td", image ? picture(run, image, await urls.of(image), "") : words(value));
  };
  const rows = await paged(data, ROWS, "row", async (row) => h("tr", await Promise.all(row.map(cell))));
  const table = grid(columns.map(words), []);
  table.querySelector("tbody")?.append(...rows.elements);
  return h("div", table, rows.more);
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 * @param {string} src
 * @param {string} caption
 */
function picture(run, file, src, caption) {
  async function enlarge() {
    const own = addresses(run); // the gallery may move on, and free its address
    const box = dialog(caption || "Image", h("img", { src: await own.of(file).catch(() => src), alt: caption }));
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
  const element = plot("a histogram");
  const bars = counts.map(
    (height, n) => /** @type {[number, number, number]} */ ([edges[n], edges[n + 1], Number(height)]),
  );
  element.draw({
    axis: "key:value",
    window: undefined,
    log: false,
    lines: [],
    band: [],
    faults: [],
    dividers: [],
    bars,
  });
  return element;
}
