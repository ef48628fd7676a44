// Signs in, chooses the view that the address names, and keeps it current.

import { link, read, referenceOf } from "./address.js";
import { followOtherTabs, get, isSignedIn, signIn, signOut } from "./api.js";
import { comparePage } from "./compare-page.js";
import { h } from "./dom.js";
import { listShares } from "./housekeeping.js";
import { withCode } from "./widgets.js";
import { runPage } from "./run-page.js";
import { signInForm } from "./sign-in.js";
import { tablePage } from "./table-page.js";
import { count, ownerName } from "./words.js";

const SLOW = 4000;

const [main, outage, who, sharesButton, signOutButton] = ["main", "#outage", "#who", "#shares", "#sign-out"].map(
  (name) => /** @type {HTMLElement} */ (document.querySelector(name)),
);
/** @type {View | undefined} */
let view;
/** @type {string | undefined} */
let viewName;
/** @type {Me | undefined} */
let me;
let wake = () => {};
let isStale = false;
let notice = "";
/** @type {Map<string, number[]>} where each view was scrolled to when it was left */
const places = new Map();
history.scrollRestoration = "manual";

function placeInView() {
  const table = document.querySelector(".table");
  return [scrollY, table?.scrollTop ?? 0, table?.scrollLeft ?? 0];
}

/** @param {number[]} place */
function returnTo([page, top, left]) {
  scrollTo(0, page);
  document.querySelector(".table")?.scrollTo(left, top);
}

/** @param {string} message */
const warn = (message) => outage.replaceChildren(...(message ? withCode(message) : []));

/**
 * @param {HTMLElement} content
 * @param {View} [next]
 * @param {string} [name]
 */
function show(content, next, name) {
  view?.dispose?.();
  document.querySelectorAll("dialog").forEach((box) => box.close());
  [view, viewName, document.title] = [next, name, "ranklog"];
  main.replaceChildren(content);
  showViewer();
  warn(notice);
  wake();
}

function showViewer() {
  signOutButton.hidden = !isSignedIn();
  who.textContent = me
    ? `${ownerName(me, me.user)}${me.admin && me.user !== me.local[0] ? " (admin)" : ""} on ${me.host}`
    : "";
  sharesButton.hidden = !me?.shares?.length;
  sharesButton.textContent = `Sharing ${count(me?.shares?.length ?? 0, "project")}`;
}

/**
 * What the viewer shares can change in a terminal, or in another tab.
 * @param {Me} known
 */
async function refreshShares(known) {
  known.shares = (await get("me")).shares;
  showViewer();
}

/** Nothing that was shown to the user before may stay. */
function changeViewer() {
  me = viewName = undefined;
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
  [me, notice] = [undefined, ""];
  show(signInForm(message, route));
}

/** Return what is wrong with the link, if anything. */
async function useCode() {
  const code = read("code");
  history.replaceState(null, "", link({ code: "" }));
  me = viewName = undefined;
  show(h("div"));
  return signIn(code, false).then(
    () => "",
    (error) => error.message,
  );
}

async function route() {
  const refusal = read("code") && (await useCode());
  if (!isSignedIn()) return askToSignIn(refusal);
  if (refusal || viewName) notice = refusal && `${refusal} You are still signed in as before.`;
  if (!me) return start(viewerPage(), "");
  const [user, id] = [read("user") || me.user, read("id")];
  const name = id ? referenceOf({ user, id }) : read("view") === "compare" ? "compare" : "table";
  if (name !== viewName)
    return start(id ? runPage(name, me) : name === "compare" ? comparePage() : tablePage(me), name);
  view?.render?.();
  isStale = true;
  wake();
}

/**
 * @param {View} next
 * @param {string} name
 */
async function start(next, name) {
  if (viewName) places.set(viewName, placeInView());
  let place = places.get(name);
  show(next, next, name);
  while (next === view) {
    const [began, warning] = [
      performance.now(),
      setTimeout(() => next === view && warn("The daemon is slow to answer. What you see may be out of date."), SLOW),
    ];
    isStale = false;
    const hurry = await Promise.all([next.refresh(), me && refreshShares(me)]).then(
      ([answer]) => answer,
      (error) => error,
    );
    clearTimeout(warning);
    if (next !== view) return;
    if (place && name === "table") returnTo(place);
    place = undefined;
    /** @type {Fault | undefined} */
    const error = hurry instanceof Error ? hurry : undefined;
    if (error?.status === 401) return followOtherTabs() ? changeViewer() : askToSignIn(error.message);
    warn(error?.message ?? notice);
    if (error && !error.fromDaemon) reportError(error);
    // A large run must not keep the daemon busy with its own page.
    const pause = Math.max(document.hidden ? 10_000 : 1000, Math.min(10_000, 3 * (performance.now() - began)));
    if (!isStale && hurry !== true) await new Promise((done) => setTimeout((wake = () => done(null)), pause));
  }
}

signOutButton.onclick = () => askToSignIn();
sharesButton.onclick = () => me && listShares(me);
addEventListener("hashchange", route);
addEventListener("storage", () => followOtherTabs() && changeViewer());
document.addEventListener("visibilitychange", () => wake());
route();
