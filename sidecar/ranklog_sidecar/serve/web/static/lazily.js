// Keeps a card current while it is on screen, and asks the daemon for nothing while it is not.

import { DaemonError } from "./api.js";

/** After an update, new data waits this many times as long as the update took. */
const REST_FACTOR = 3;
/** A card this near to the screen counts as on it, so that it is ready when it scrolls in. */
const NEAR_THE_SCREEN = "100px";

/**
 * Gives the element a method, `updateFor({ choice, dataVersion })`, to be called with every poll. It calls `update`
 * if either has changed, only while the element is on screen, and never twice at the same time.
 *
 * - `choice` is what the viewer has asked to see. A new one is shown at once.
 * - `dataVersion` changes when there is new data. That is shown by the first poll after a rest, so that a large live
 *   run cannot keep the daemon busy.
 * @template {HTMLElement} E
 * @param {E} element
 * @param {() => Promise<boolean | void>} update If it gives false, some data was missing, and is asked for again.
 */
export function lazily(element, update) {
  let isOnScreen = false;
  let isUpdating = false;
  let restsUntil = 0;
  let wanted = { choice: "", dataVersion: "" };
  let shown = wanted;

  /** @type {Lazy["updateFor"]} */
  function updateFor({ choice, dataVersion }) {
    // They are compared as JSON. The brackets give `undefined` a text too.
    wanted = { choice: JSON.stringify([choice]), dataVersion: JSON.stringify([dataVersion]) };
    catchUp();
  }

  async function catchUp() {
    try {
      while (isOnScreen && !isUpdating && isDue()) await updateOnce();
    } catch (error) {
      // The page's own polling reports the daemon's errors, and asks again.
      if (!(error instanceof DaemonError)) throw error;
    }
  }

  function isDue() {
    if (shown.choice !== wanted.choice) return true;
    return shown.dataVersion !== wanted.dataVersion && performance.now() > restsUntil;
  }

  async function updateOnce() {
    const requested = wanted; // `updateFor` may replace `wanted` while the daemon answers.
    const began = performance.now();
    isUpdating = true;
    element.ariaBusy = String(shown.choice !== requested.choice); // The style sheet dims what the viewer has left.
    try {
      const isWhole = (await update()) !== false;
      shown = isWhole ? requested : { ...requested, dataVersion: "" };
      const took = performance.now() - began;
      restsUntil = performance.now() + REST_FACTOR * took;
    } finally {
      isUpdating = false;
      element.ariaBusy = "false";
    }
  }

  /** @param {IntersectionObserverEntry[]} entries */
  function onCrossing(entries) {
    isOnScreen = entries[entries.length - 1].isIntersecting;
    catchUp();
  }

  new IntersectionObserver(onCrossing, { rootMargin: NEAR_THE_SCREEN }).observe(element);
  return Object.assign(element, { updateFor });
}
