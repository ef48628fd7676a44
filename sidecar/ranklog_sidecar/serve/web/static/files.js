// Every version of a run's files and artifacts, each of which can be opened or downloaded.

import { get, getBlob } from "./api.js";
import { addresses, download, downloadAll, explain, framed, player, typeOf } from "./content.js";
import { h, region } from "./dom.js";
import { dialog, grid, moreButton } from "./widgets.js";
import { count, exact, size } from "./words.js";

const PAGE = 50;
const ARTIFACT_PAGE = 500;
const MOST_TEXT_BYTES = 512 * 1024;
const MOST_MEDIA_BYTES = 256 * 1024 * 1024;
const SHOWN_OF_HASH = 12;
const COLUMNS = ["Name", "Type", "Version", "Aliases", "Step", "Rank", "Size", "SHA-256", "Metadata", ""];

/**
 * @param {Reference} run
 * @returns {Region<[files: FileView[]]>}
 */
export function filesCard(run) {
  let most = PAGE;
  /** @type {FileView[]} */
  let all = [];
  const card = region("section.card.files", describeFiles);
  const showPage = card.show; // The card's own `show` takes its place below.

  /** @param {FileView[]} files */
  function show(files) {
    all = files;
    const newestFirst = [...files.entries()].reverse();
    showPage(newestFirst.slice(0, most), files.length - most);
  }

  function showMore() {
    most += PAGE;
    show(all);
  }

  /**
   * @param {[index: number, file: FileView][]} files
   * @param {number} left
   */
  function describeFiles(files, left) {
    if (!files.length) return false;
    const rows = files.map(([index, file]) => describeFile(index, file));
    return [h("h2", "Files"), grid(COLUMNS, rows), moreButton(left, PAGE, "file", showMore)];
  }

  /**
   * @param {number} index
   * @param {FileView} file
   */
  function describeFile(index, file) {
    const metadata = Object.entries(file.metadata).map((pair) => pair.join("="));
    const onOpen = () => openEntry(index).catch(explain);
    const onDownload = () => downloadEntry(index).catch(explain);
    return [
      file.name,
      file.type,
      `v${file.version}`,
      file.aliases.join(", "),
      file.step,
      file.rank,
      h("span", { title: count(file.size, "byte") }, size(file.size)),
      h("code", { title: file.sha256 }, file.sha256.slice(0, SHOWN_OF_HASH)),
      metadata.join(", "),
      buttons(titleOf(file), onOpen, onDownload),
    ];
  }

  /**
   * An artifact of several files opens as a list of them.
   * @param {number} index
   */
  async function openEntry(index) {
    const blobs = await get("files", { run, index });
    if (blobs.length === 1) await openFile(run, blobs[0]);
    else openList(run, titleOf(all[index]), blobs);
  }

  /**
   * An artifact of several files is downloaded as one archive.
   * @param {number} index
   */
  async function downloadEntry(index) {
    const blobs = await get("files", { run, index });
    if (blobs.length === 1) await download(run, blobs[0]);
    else await downloadAll(run, index);
  }

  return Object.assign(card, { show });
}

/** @param {FileView} file */
const titleOf = (file) => `${file.name} v${file.version}`;

/**
 * @param {string} name
 * @param {() => void} onOpen
 * @param {() => void} onDownload
 */
const buttons = (name, onOpen, onDownload) =>
  h(
    "span.buttons",
    h("button", { ariaLabel: `Open ${name}`, onclick: onOpen }, "Open"),
    h("button", { ariaLabel: `Download ${name}`, onclick: onDownload }, "Download"),
  );

/**
 * @param {Reference} run
 * @param {string} title
 * @param {StoredBlob[]} blobs
 */
function openList(run, title, blobs) {
  const list = region("div.stack", describeList);

  /** @param {number} most */
  function describeList(most) {
    const rows = blobs.slice(0, most).map(describeBlob);
    const showMore = () => list.show(most + ARTIFACT_PAGE);
    return [grid(["Name", "Size", ""], rows), moreButton(blobs.length - most, ARTIFACT_PAGE, "file", showMore)];
  }

  /** @param {StoredBlob} blob */
  function describeBlob(blob) {
    const onOpen = () => openFile(run, blob).catch(explain);
    const onDownload = () => download(run, blob).catch(explain);
    return [blob.name, size(blob.size), buttons(blob.name, onOpen, onDownload)];
  }

  list.show(ARTIFACT_PAGE);
  dialog(title, list).classList.add("wide");
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 */
async function openFile(run, file) {
  const urls = addresses(run);
  const content = await previewOf(run, file, urls);
  const save = h("button", { onclick: () => download(run, file).catch(explain) }, `Download ${size(file.size)}`);
  const box = dialog(file.name, [content, h("div.row.end", save)]);
  box.classList.add("wide");
  box.addEventListener("close", urls.free);
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 * @param {Addresses} urls
 * @returns {Promise<Child>}
 */
async function previewOf(run, file, urls) {
  const [kind] = typeOf(file).split("/");
  if (file.size <= MOST_MEDIA_BYTES) {
    if (kind === "image") return h("img", { src: await urls.of(file), alt: file.name });
    if (kind === "audio" || kind === "video") return player(kind, await urls.of(file));
  }
  const start = await getBlob(run, file, MOST_TEXT_BYTES);
  const text = await start.text();
  if (text.includes("\0")) return h("p", "This file is not text, so it cannot be shown here.");
  const isHtml = /\.html?$/i.test(file.name);
  const isCut = file.size > MOST_TEXT_BYTES;
  return [
    isHtml ? framed(text) : h("pre", { tabIndex: 0 }, text),
    isCut && h("p.quiet", `These are the first ${exact(MOST_TEXT_BYTES)} of its ${count(file.size, "byte")}.`),
  ];
}
