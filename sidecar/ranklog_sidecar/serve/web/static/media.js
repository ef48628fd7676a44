// One key's media at one step, with a way back through the steps.

import { get, getBlob } from "./api.js";
import { drawBars } from "./chart.js";
import { count, h, lazily, text } from "./dom.js";

const MOST_ITEMS = 32;
const MOST_ROWS = 100;
// Content gets a type from this list or none, so that no file can pass for a page.
const /** @type {Record<string, string | undefined>} */ TYPES = {
  png: "image/png", jpg: "image/jpeg", jpeg: "image/jpeg", gif: "image/gif", webp: "image/webp", bmp: "image/bmp",
  wav: "audio/wav", mp3: "audio/mpeg", flac: "audio/flac", ogg: "video/ogg", mp4: "video/mp4", webm: "video/webm",
};

/** @param {Place} run @param {string} key */
export function gallery(run, key) {
  let /** @type {unknown} */ version, /** @type {string} */ shown, /** @type {string[]} */ urls = [];
  let /** @type {number | undefined} */ upto; // the viewer's choice of step; until then, the newest
  const slider = h("input", { type: "range", min: "0", ariaLabel: `Step of ${key}`, oninput: slide });
  const [label, items] = [h("span.latest"), h("div.items")];
  const card = /** @type {Gallery} */ (h("section.card.gallery", h("div.row", h("h3", { title: key }, key), slider, label), items));

  function slide() {
    upto = slider.value === slider.max ? undefined : Number(slider.value);
    card.want(version, upto);
  }

  async function link(/** @type {StoredBlob} */ file) {
    const type = TYPES[file.name.split(".").at(-1) ?? ""] ?? "application/octet-stream";
    urls.push(URL.createObjectURL(new Blob([await getBlob(run, file)], { type })));
    return urls[urls.length - 1];
  }

  lazily(card, async () => {
    const [step, media] = (await get("media", { ...run, key, step: upto })) ?? [null, []];
    const now = JSON.stringify([step, media]);
    if (now === shown) return;
    const old = urls.splice(0);
    const figures = await Promise.all(media.slice(0, MOST_ITEMS).map((item) => figure(run, item, link, media.some((other) => other.rank))));
    label.textContent = step === null ? "none by this step" : `step ${step}`;
    items.replaceChildren(...figures, media.length > MOST_ITEMS ? h("p.quiet", `and ${media.length - MOST_ITEMS} more`) : "");
    figures.forEach((each) => /** @type {Drawable} */ (each.firstChild).draw?.());
    old.forEach(URL.revokeObjectURL);
    shown = now;
  });

  card.show = (last, revision) => {
    Object.assign(slider, { max: last.step, hidden: last.step <= 0 }).value = String(upto ?? last.step);
    card.want((version = [last, revision]), upto);
  };
  card.dispose = () => urls.forEach(URL.revokeObjectURL);
  return card;
}

/** @param {Place} run @param {Media} item @param {Link} link @param {boolean} byRank */
async function figure(run, item, link, byRank) {
  const caption = [byRank && `rank ${item.rank}`, item.caption].filter(Boolean).join(": ");
  const element = await content(run, item, link).catch((/** @type {Fault} */ error) => {
    if (error.fromDaemon && error.status !== 404) throw error;
    return h("p.refusal", `This ${item.kind} cannot be shown.`);
  });
  return h(element.tagName === "IMG" ? "figure" : "figure.wide", element, caption && h("figcaption", caption));
}

/** @param {Place} run @param {Media} item @param {Link} link @returns {Promise<Drawable>} */
async function content(run, { kind, files: [file, ...images], text: written, caption }, link) {
  if (kind === "text") return h("pre", written);
  if (kind === "histogram") {
    const [counts, edges] = /** @type {[number[], number[]]} */ (JSON.parse(written));
    const plot = h("div.plot");
    return Object.assign(plot, { draw: () => drawBars(plot, counts, edges) });
  }
  if (kind === "image" || file.name.endsWith(".gif")) return h("img", { src: await link(file), alt: caption ?? "" });
  if (kind === "audio" || kind === "video") return h(kind, { src: await link(file), controls: true });
  const source = await (await getBlob(run, file)).text();
  // An empty sandbox: no scripts, no forms, and an origin of its own.
  if (kind === "html") return h("iframe", { sandbox: "", title: "Logged HTML", srcdoc: source });
  // Python writes NaN and Infinity bare, which JSON does not allow.
  const { columns, data } = /** @type {Table} */ (JSON.parse(source.replace(/"(?:[^"\\]|\\.)*"|(NaN|-?Infinity)/g, (all, bare) => (bare ? `"${bare}"` : all))));
  const cell = async (/** @type {Cell} */ value) => h("td", value?._image ? h("img", { src: await link(images[value._image - 1]), alt: "" }) : text(value));
  const rows = await Promise.all(data.slice(0, MOST_ROWS).map(async (row) => h("tr", await Promise.all(row.map(cell)))));
  const table = h("table", h("thead", h("tr", columns.map((name) => h("th", text(name))))), h("tbody", rows));
  return h("div.scroll", table, data.length > MOST_ROWS && h("p.quiet", count(data.length - MOST_ROWS, "more row")));
}
