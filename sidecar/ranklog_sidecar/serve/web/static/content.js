// A stored file on the screen or on the viewer's disk. It gets a type from the list below or none, so it never passes
// for a page.

import { getBlob, post } from "./api.js";
import { h } from "./dom.js";
import { dialog, withCode } from "./widgets.js";

const TYPES = new Map(
  Object.entries({
    png: "image/png",
    jpg: "image/jpeg",
    jpeg: "image/jpeg",
    gif: "image/gif",
    webp: "image/webp",
    bmp: "image/bmp",
    wav: "audio/wav",
    mp3: "audio/mpeg",
    flac: "audio/flac",
    ogg: "audio/ogg",
    mp4: "video/mp4",
    webm: "video/webm",
  }),
);

/** @param {StoredBlob} file */
export function typeOf(file) {
  const extension = file.name.split(".").at(-1) ?? "";
  return TYPES.get(extension.toLowerCase()) ?? "application/octet-stream";
}

/**
 * Gives files addresses, and frees them together.
 * @param {Reference} run
 * @returns {Addresses}
 */
export function addresses(run) {
  /** @type {string[]} */
  const urls = [];
  return {
    async of(file) {
      const bytes = await getBlob(run, file);
      const url = URL.createObjectURL(new Blob([bytes], { type: typeOf(file) }));
      urls.push(url);
      return url;
    },
    free() {
      for (const url of urls) URL.revokeObjectURL(url);
      urls.length = 0;
    },
  };
}

/**
 * An empty sandbox: no scripts, no forms, and an origin of its own.
 * @param {string} source
 */
export function framed(source) {
  const hasScripts = /<script\b/i.test(source);
  return h(
    "div",
    hasScripts && h("p.quiet", "This HTML has scripts, which do not run here. Download it to see it whole."),
    h("iframe", { sandbox: "", title: "Logged HTML", srcdoc: source }),
  );
}

/**
 * A browser lacks some codecs, such as OpenCV's mp4v. A video of one may still load, with no picture.
 * @param {"audio" | "video"} kind
 * @param {string} src
 */
export function player(kind, src) {
  const element = h(kind, { src, controls: true });
  const giveUp = () =>
    element.replaceWith(h("p.refusal", `This browser cannot play this ${kind}. Download it instead.`));
  element.onerror = giveUp;
  element.onloadedmetadata = () => {
    if (element instanceof HTMLVideoElement && !element.videoWidth) giveUp();
  };
  return h("div", element);
}

/** @param {Error} error */
export function explain(error) {
  dialog("That did not work", h("p.refusal", withCode(error.message)));
}

/**
 * @param {Reference} run
 * @param {number} index among the run's files
 */
export async function downloadAll(run, index) {
  const ticket = await post("archive", { run, index });
  startDownload(ticket);
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 */
export async function download(run, { sha256, name }) {
  const ticket = await post("ticket", { run, sha256, name });
  startDownload(ticket);
}

/** @param {string} ticket it stands in for the session, which a link cannot send */
function startDownload(ticket) {
  h("a", { href: `ui/download/${ticket}`, download: "" }).click();
}
