// A run's heading, with what its owner can do to it, and how it stands at its backends.

import { referenceOf } from "./address.js";
import { h } from "./dom.js";
import { editRun, mayChange, removeRuns, shareProject, stopRun } from "./housekeeping.js";
import { badge, tag, withCode } from "./widgets.js";
import { count, date, duration, exact, leftOut, ownerName } from "./words.js";

/**
 * @param {RunDetail} run
 * @param {boolean} isStopping
 * @param {Me} me
 */
export function describeHeading(run, isStopping, me) {
  const parts = [
    `by ${ownerName(me, run.user)}`,
    run.id,
    count(run.world_size, "rank"),
    run.attempts > 1 && `attempt ${run.attempts}`,
    run.step !== null && `step ${exact(run.step)}`,
    `started ${date(run.started)}`,
    run.duration && `ran ${duration(run.duration)}`,
  ];
  const buttons = mayChange(me, referenceOf(run))
    ? describeButtons(run, isStopping, me)
    : h("span.quiet", "You can only read this run.");
  const project = h("a", { href: `#${new URLSearchParams({ project: run.project })}` }, run.project);
  const dropped = droppedValues(run);
  return [
    h("div.row", h("h1", run.name, badge(run.state), run.tags.map(tag)), buttons),
    h("p.quiet", project, isShared(run, me) && " (shared)", " · ", parts.filter(Boolean).join(" · ")),
    run.notes && h("p.notes", run.notes),
    dropped.length > 0 && h("p.refusal", `Dropped values: ${dropped.join(", ")}`),
  ];
}

/**
 * @param {RunDetail} run
 * @param {Me} me
 */
const isShared = (run, me) => run.user === me.user && Boolean(me.shares?.includes(run.project));

/**
 * For each reason, how many there are, and some of their keys.
 * @param {RunDetail} run
 */
function droppedValues(run) {
  return Object.entries(run.dropped).map(([reason, number]) => {
    const keys = run.dropped_keys[reason] ?? [];
    const quoted = keys.map((key) => `“${key}”`);
    const examples = keys.length ? ` such as ${quoted.join(", ")}` : "";
    return `${number} (${reason})${examples}`;
  });
}

/**
 * @param {RunDetail} run
 * @param {boolean} isStopping
 * @param {Me} me
 */
function describeButtons(run, isStopping, me) {
  const reference = referenceOf(run);
  const buttons = [h("button", { onclick: () => editRun(reference, run) }, "Edit…")];

  const mayShare = run.user === me.user && me.shares;
  if (mayShare) {
    const shared = isShared(run, me);
    const words = shared ? "Make the project private…" : "Share the project…";
    buttons.push(h("button", { onclick: () => shareProject(me, run.project, !shared) }, words));
  }

  const isLive = run.state === "running" && !run.snapshot;
  if (isLive) {
    const words = isStopping ? "Asked to stop" : "Stop…";
    buttons.push(h("button", { disabled: isStopping, onclick: () => stopRun(reference, run.name) }, words));
  } else {
    const nameOf = () => run.name;
    const goToTable = () => location.replace("#");
    buttons.push(h("button", { onclick: () => removeRuns([reference], nameOf, goToTable) }, "Delete…"));
  }
  return buttons;
}

/** @param {RunDetail["backends"]} backends */
export function describeBackends(backends) {
  const lines = Object.entries(backends).map(([name, backend]) => describeBackend(name, backend));
  return [h("h2", "Backends"), lines.length ? lines : h("p.quiet", "None. The run is in the local journal only.")];
}

/**
 * @param {string} name
 * @param {BackendView} backend
 */
function describeBackend(name, backend) {
  const url = backend.url ?? "";
  const isOnTheWeb = /^https?:\/\//.test(url);
  const link = isOnTheWeb && h("a", { href: url, target: "_blank", rel: "noreferrer" }, "Open ↗");
  const thinned = backend.thinned ? `, ${exact(backend.thinned)} thinned` : "";
  const progress = h("span.quiet", `${exact(backend.pending)} pending${thinned}`);
  const lacking = backend.only_in_journal ?? [];
  const state = backend.state === "delivered" && lacking.length ? "incomplete" : backend.state;
  return h(
    "div.backend",
    h("div.row", h("strong", name), badge(state), progress, link),
    backend.offline && h("div.quiet", backend.url ?? "Offline: its files are built when the run ends."),
    backend.error && h("div.refusal", withCode(backend.error)),
    lacking.map((item) => h("div.refusal", withCode(`Only in the journal: ${leftOut(item)}`))),
    backend.last_refusal && !lacking.length && h("div.refusal", `Left out: ${backend.last_refusal}`),
  );
}
