// Every version of a run's files and artifacts, each of which can be opened or downloaded.

import { get, getBlob } from "./api.js";
import { addresses, download, downloadAll, explain, framed, player, typeOf } from "./content.js";
import { h, region } from "./dom.js";
import { dialog, grid, moreButton } from "./widgets.js";
import { count, exact, size } from "./words.js";

const PAGE = 50;
const MOST_TEXT = 2 ** 19;
const MOST_MEDIA = 2 ** 28;
const COLUMNS = ["Name", "Type", "Version", "Aliases", "Step", "Rank", "Size", "SHA-256", "Metadata", ""];

/** @param {Reference} run */
export function filesCard(run) {
  let most = PAGE;
  /** @type {FileView[]} */
  let all = [];
  /**
   * An artifact of several files opens as a list of them, and is downloaded as one archive.
   * @param {number} index
   * @param {typeof open} act
   */
  const action = (index, act) => () =>
    get("files", { run, index })
      .then((blobs) => {
        if (blobs.length === 1) return act(run, blobs[0]);
        return act === download
          ? downloadAll(run, index)
          : list(run, `${all[index].name} v${all[index].version}`, blobs);
      })
      .catch(explain);

  const card = region(
    "section.card.files",
    /**
     * @param {[number, FileView][]} files
     * @param {number} left
     */
    (files, left) =>
      files.length > 0 && [
        h("h2", "Files"),
        grid(
          COLUMNS,
          files.map(([index, file]) => [
            file.name,
            file.type,
            `v${file.version}`,
            file.aliases.join(", "),
            file.step,
            file.rank,
            h("span", { title: count(file.size, "byte") }, size(file.size)),
            h("code", { title: file.sha256 }, file.sha256.slice(0, 12)),
            Object.entries(file.metadata)
              .map((pair) => pair.join("="))
              .join(", "),
            buttons(`${file.name} v${file.version}`, action(index, open), action(index, download)),
          ]),
        ),
        moreButton(left, PAGE, "file", () => ((most += PAGE), show(all))),
      ],
  );
  const draw = card.show;
  /** @param {FileView[]} files */
  const show = (files) => draw([...(all = files).entries()].reverse().slice(0, most), files.length - most);
  return Object.assign(/** @type {HTMLElement} */ (card), { show });
}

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
function list(run, title, blobs) {
  const rows = region(
    "div.stack",
    /** @param {number} most */
    (most) => [
      grid(
        ["Name", "Size", ""],
        blobs.slice(0, most).map((blob) => [
          blob.name,
          size(blob.size),
          buttons(
            blob.name,
            () => open(run, blob).catch(explain),
            () => download(run, blob).catch(explain),
          ),
        ]),
      ),
      moreButton(blobs.length - most, 10 * PAGE, "file", () => rows.show(most + 10 * PAGE)),
    ],
  );
  rows.show(10 * PAGE);
  dialog(title, rows).classList.add("wide");
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 */
async function open(run, file) {
  const urls = addresses(run);
  const kind = typeOf(file).split("/")[0];
  /** @type {Child} */
  let content;
  if (kind === "image" && file.size <= MOST_MEDIA) content = h("img", { src: await urls.of(file), alt: file.name });
  else if ((kind === "audio" || kind === "video") && file.size <= MOST_MEDIA)
    content = player(kind, await urls.of(file));
  else {
    const text = await (await getBlob(run, file, MOST_TEXT)).text();
    const rest =
      file.size > MOST_TEXT &&
      h("p.quiet", `These are the first ${exact(MOST_TEXT)} of its ${count(file.size, "byte")}.`);
    if (text.includes("\0")) content = h("p", "This file is not text, so it cannot be shown here.");
    else content = [/\.html?$/i.test(file.name) ? framed(text) : h("pre", { tabIndex: 0 }, text), rest];
  }
  const box = dialog(file.name, [
    content,
    h("div.row.end", h("button", { onclick: () => download(run, file).catch(explain) }, `Download ${size(file.size)}`)),
  ]);
  box.classList.add("wide");
  box.addEventListener("close", urls.free);
}
