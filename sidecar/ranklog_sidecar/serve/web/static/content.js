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
export const typeOf = (file) =>
  TYPES.get(file.name.split(".").at(-1)?.toLowerCase() ?? "") ?? "application/octet-stream";

/**
 * Gives files addresses, and frees them together.
 * @param {Reference} run
 */
export function addresses(run) {
  /** @type {string[]} */
  const urls = [];
  return {
    /** @param {StoredBlob} file */
    async of(file) {
      return urls[urls.push(URL.createObjectURL(new Blob([await getBlob(run, file)], { type: typeOf(file) }))) - 1];
    },
    free: () => urls.splice(0).forEach((url) => URL.revokeObjectURL(url)),
  };
}

/**
 * An empty sandbox: no scripts, no forms, and an origin of its own.
 * @param {string} source
 */
export const framed = (source) =>
  h(
    "div",
    /<script\b/i.test(source) &&
      h("p.quiet", "This HTML has scripts, which do not run here. Download it to see it whole."),
    h("iframe", { sandbox: "", title: "Logged HTML", srcdoc: source }),
  );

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
  element.onloadedmetadata = () => element instanceof HTMLVideoElement && !element.videoWidth && giveUp();
  return h("div", element);
}

/** @param {Fault} error */
export const explain = (error) => void dialog("That did not work", h("p.refusal", withCode(error.message)));

/**
 * @param {Reference} run
 * @param {number} index among the run's files
 */
export async function downloadAll(run, index) {
  h("a", { href: `ui/download/${await post("archive", { run, index })}`, download: "" }).click();
}

/**
 * @param {Reference} run
 * @param {StoredBlob} file
 */
export async function download(run, { sha256, name }) {
  h("a", { href: `ui/download/${await post("ticket", { run, sha256, name })}`, download: "" }).click();
}
