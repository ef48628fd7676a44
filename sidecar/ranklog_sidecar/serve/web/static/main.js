// Signs in, chooses the view that the address names, and keeps it current.

import { isSignedIn, signIn, signOut } from "./api.js";
import { loadCharts } from "./chart.js";
import { h } from "./dom.js";
import { runList } from "./run-list.js";
import { runPage } from "./run-page.js";

const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const outage = /** @type {HTMLElement} */ (document.querySelector("#outage"));
const signOutButton = /** @type {HTMLElement} */ (document.querySelector("#sign-out"));
const sleep = (/** @type {number} */ milliseconds) => new Promise((wake) => setTimeout(wake, milliseconds));
let /** @type {Disposing | undefined} */ view;

function show(/** @type {Disposing} */ next) {
  view?.dispose?.();
  main.replaceChildren((view = next));
  signOutButton.hidden = !isSignedIn();
  outage.textContent = "";
  document.title = "ranklog";
}

async function route() {
  const place = new URLSearchParams(location.hash.slice(1));
  const code = place.get("code");
  if (place.has("id")) loadCharts();
  if (code) {
    place.delete("code");
    history.replaceState(null, "", `#${place}`);
    const refusal = await signIn(code).catch((/** @type {Fault} */ error) => error);
    if (refusal && !isSignedIn()) return show(signInForm(refusal.message));
  }
  if (!isSignedIn()) return show(signInForm());
  const next = place.has("id") ? runPage({ user: place.get("user"), id: place.get("id") }) : runList();
  show(next);
  poll(next);
}

async function poll(/** @type {View} */ polled) {
  while (polled === view) {
    const start = performance.now();
    const error = await polled.refresh().then(() => null, (/** @type {Fault} */ error) => error);
    if (polled !== view) return;
    if (error?.status === 401) return signOut().then(() => show(signInForm("The session has ended.")));
    if (error?.status === 404) return show(h("div.empty", h("h1", "No such run"), h("a", { href: "#" }, "All runs")));
    outage.textContent = error?.message ?? "";
    if (error && !error.fromDaemon) reportError(error);
    loadCharts(); // after the list is on screen, and before a chart needs it
    // A large run must not keep the daemon busy with its own page.
    await sleep(Math.max(document.hidden ? 10_000 : 1000, Math.min(10_000, 3 * (performance.now() - start))));
  }
}

function signInForm(message = "") {
  const token = h("input", { type: "password", autocomplete: "current-password", placeholder: "rl_…", ariaLabel: "Token", required: true });
  const refusal = h("p.refusal", { role: "alert" }, message);
  function onsubmit(/** @type {Event} */ event) {
    event.preventDefault();
    signIn(token.value).then(route, (/** @type {Fault} */ error) => (refusal.textContent = error.message));
  }
  return h(
    "form.empty",
    { onsubmit },
    h("h1", "Sign in"),
    h("p", "Run ", h("code", "ranklog ui"), " and open the link that it prints, or paste your account's token."),
    h("div.row", token, h("button", "Sign in")),
    refusal,
  );
}

signOutButton.onclick = () => signOut().then(route);
addEventListener("hashchange", route);
route();
