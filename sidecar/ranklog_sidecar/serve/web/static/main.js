// Signs in, chooses the view that the address names, and keeps it current.

import { link, read, referenceOf } from "./address.js";
import { DaemonError, followOtherTabs, get, isSignedIn, signIn, signOut, STATUS } from "./api.js";
import { comparePage } from "./compare-page.js";
import { h } from "./dom.js";
import { listShares } from "./housekeeping.js";
import { withCode } from "./widgets.js";
import { runPage } from "./run-page.js";
import { signInForm } from "./sign-in.js";
import { tablePage } from "./table-page.js";
import { count, ownerName } from "./words.js";

const SLOW_MS = 4000;
const SHORTEST_PAUSE_MS = 1000;
const LONGEST_PAUSE_MS = 10_000;
/** The pause after a poll is this many times as long as the poll took. */
const PAUSE_FACTOR = 3;

const main = partOfPage("main");
const outage = partOfPage("#outage");
const who = partOfPage("#who");
const sharesButton = partOfPage("#shares");
const signOutButton = partOfPage("#sign-out");

/** @type {View | undefined} */
let view;
/** @type {string | undefined} */
let viewName;
/** @type {Me | undefined} */
let me;
/** Ends the pause between two polls. */
let wake = () => {};
/** Whether the address has changed since the latest poll began. */
let isStale = false;
/** It is shown whenever there is no error to show. */
let notice = "";
/** @type {Map<string, ScrollPosition>} where each view was scrolled to when it was left */
const scrollPositions = new Map();
history.scrollRestoration = "manual";

/** @param {string} selector */
function partOfPage(selector) {
  const element = document.querySelector(selector);
  if (!(element instanceof HTMLElement)) throw new Error(`index.html has no ${selector}`);
  return element;
}

/** @returns {ScrollPosition} */
function scrollPosition() {
  const table = document.querySelector(".table");
  return { page: scrollY, tableTop: table?.scrollTop ?? 0, tableLeft: table?.scrollLeft ?? 0 };
}

/** @param {ScrollPosition} position */
function returnTo({ page, tableTop, tableLeft }) {
  scrollTo(0, page);
  document.querySelector(".table")?.scrollTo(tableLeft, tableTop);
}

/** @param {string} message */
function warn(message) {
  if (message) outage.replaceChildren(...withCode(message));
  else outage.replaceChildren();
}

/**
 * @param {HTMLElement} content
 * @param {View} [next]
 * @param {string} [name]
 */
function show(content, next, name) {
  view?.dispose?.();
  document.querySelectorAll("dialog").forEach((box) => box.close());
  view = next;
  viewName = name;
  document.title = "ranklog";
  main.replaceChildren(content);
  showViewer();
  warn(notice);
  wake();
}

function showViewer() {
  signOutButton.hidden = !isSignedIn();
  who.textContent = me ? describeViewer(me) : "";
  const shared = me?.shares?.length ?? 0;
  sharesButton.hidden = !shared;
  sharesButton.textContent = `Sharing ${count(shared, "project")}`;
}

/** @param {Me} viewer */
function describeViewer(viewer) {
  const [localUser] = viewer.local;
  const role = viewer.admin && viewer.user !== localUser ? " (admin)" : "";
  return `${ownerName(viewer, viewer.user)}${role} on ${viewer.host}`;
}

/**
 * What the viewer shares can change in a terminal, or in another tab.
 * @param {Me} known
 */
async function refreshShares(known) {
  const { shares } = await get("me");
  known.shares = shares;
  showViewer();
}

/** Nothing that was shown to the user before may stay. */
function changeViewer() {
  me = undefined;
  viewName = undefined;
  notice = "";
  route();
}

/** The first view of a session, which has nothing to show until it is known whose that is. */
function viewerPage() {
  const page = Object.assign(h("div"), {
    async refresh() {
      const found = await get("me");
      if (page !== view) return;
      me = found;
      route();
    },
  });
  return page;
}

function askToSignIn(message = "") {
  if (isSignedIn()) signOut();
  me = undefined;
  notice = "";
  show(signInForm(message, route));
}

/** Return what is wrong with the link, if anything. */
async function useCode() {
  const code = read("code");
  history.replaceState(null, "", link({ code: "" }));
  me = undefined;
  viewName = undefined;
  show(h("div"));
  return signIn(code, false).then(
    () => "",
    (error) => error.message,
  );
}

async function route() {
  const refusal = read("code") ? await useCode() : "";
  if (!isSignedIn()) return askToSignIn(refusal);
  if (refusal) notice = `${refusal} You are still signed in as before.`;
  else if (viewName) notice = "";
  if (!me) return start(viewerPage(), "");
  const name = nameInAddress(me);
  if (name !== viewName) return start(makeView(name, me), name);
  view?.render?.();
  isStale = true;
  wake();
}

/**
 * The view that the address asks for: "table", "compare", or a run's reference.
 * @param {Me} viewer
 */
function nameInAddress(viewer) {
  const id = read("id");
  if (id) return referenceOf({ user: read("user") || viewer.user, id });
  return read("view") === "compare" ? "compare" : "table";
}

/**
 * @param {string} name
 * @param {Me} viewer
 * @returns {View}
 */
function makeView(name, viewer) {
  if (name === "table") return tablePage(viewer);
  if (name === "compare") return comparePage();
  return runPage(name, viewer);
}

/**
 * Shows a view, and polls for it until another takes its place.
 * @param {View} next
 * @param {string} name
 */
async function start(next, name) {
  if (viewName) scrollPositions.set(viewName, scrollPosition());
  let positionToRestore = name === "table" ? scrollPositions.get(name) : undefined;
  show(next, next, name);
  while (next === view) {
    const began = performance.now();
    isStale = false;
    const { hasMore, error } = await poll(next);
    if (next !== view) return;
    // Only now does the table have rows to scroll to.
    if (positionToRestore) returnTo(positionToRestore);
    positionToRestore = undefined;

    const isFromDaemon = error instanceof DaemonError;
    if (isFromDaemon && error.status === STATUS.unauthorized) return onSessionEnded(error.message);
    warn(error?.message ?? notice);
    if (error && !isFromDaemon) reportError(error);
    if (!isStale && !hasMore) await pauseAfter(performance.now() - began);
  }
}

/**
 * @param {View} polled
 * @returns {Promise<{ hasMore: boolean, error?: Error }>}
 */
async function poll(polled) {
  const warning = setTimeout(() => {
    if (polled === view) warn("The daemon is slow to answer. What you see may be out of date.");
  }, SLOW_MS);
  try {
    const [answer] = await Promise.all([polled.refresh(), me ? refreshShares(me) : undefined]);
    return { hasMore: answer === true };
  } catch (error) {
    return { hasMore: false, error: error instanceof Error ? error : undefined };
  } finally {
    clearTimeout(warning);
  }
}

/**
 * A large run must not keep the daemon busy with its own page, so a slow poll earns a long pause.
 * @param {number} tookMs
 */
function pauseAfter(tookMs) {
  const shortest = document.hidden ? LONGEST_PAUSE_MS : SHORTEST_PAUSE_MS;
  const pause = Math.max(shortest, Math.min(LONGEST_PAUSE_MS, PAUSE_FACTOR * tookMs));
  return new Promise((resolve) => {
    wake = () => resolve(undefined);
    setTimeout(wake, pause);
  });
}

/**
 * Another tab may have ended it by signing in anew.
 * @param {string} message
 */
function onSessionEnded(message) {
  if (followOtherTabs()) changeViewer();
  else askToSignIn(message);
}

signOutButton.onclick = () => askToSignIn();
sharesButton.onclick = () => {
  if (me) listShares(me);
};
addEventListener("hashchange", route);
addEventListener("storage", () => {
  if (followOtherTabs()) changeViewer();
});
document.addEventListener("visibilitychange", () => wake());
route();
