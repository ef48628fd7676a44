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
  const reference = referenceOf(run);
  const isLive = run.state === "running" && !run.snapshot;
  const isShared = run.user === me.user && me.shares?.includes(run.project);
  const parts = [
    `by ${ownerName(me, run.user)}`,
    run.id,
    count(run.world_size, "rank"),
    run.attempts > 1 && `attempt ${run.attempts}`,
    run.step !== null && `step ${exact(run.step)}`,
    `started ${date(run.started)}`,
    run.duration && `ran ${duration(run.duration)}`,
  ];
  const dropped = Object.entries(run.dropped).map(([reason, number]) => {
    const keys = (run.dropped_keys[reason] ?? []).map((key) => `“${key}”`).join(", ");
    return `${number} (${reason})${keys && ` such as ${keys}`}`;
  });
  const buttons = mayChange(me, reference)
    ? [
        h("button", { onclick: () => editRun(reference, run) }, "Edit…"),
        run.user === me.user &&
          me.shares &&
          h(
            "button",
            { onclick: () => shareProject(me, run.project, !isShared) },
            isShared ? "Make the project private…" : "Share the project…",
          ),
        isLive &&
          h(
            "button",
            { disabled: isStopping, onclick: () => stopRun(reference, run.name) },
            isStopping ? "Asked to stop" : "Stop…",
          ),
        !isLive &&
          h(
            "button",
            {
              onclick: () =>
                removeRuns(
                  [reference],
                  () => run.name,
                  () => location.replace("#"),
                ),
            },
            "Delete…",
          ),
      ]
    : h("span.quiet", "You can only read this run.");
  return [
    h("div.row", h("h1", run.name, badge(run.state), run.tags.map(tag)), buttons),
    h(
      "p.quiet",
      h("a", { href: `#${new URLSearchParams({ project: run.project })}` }, run.project),
      isShared && " (shared)",
      " · ",
      parts.filter(Boolean).join(" · "),
    ),
    run.notes && h("p.notes", run.notes),
    dropped.length > 0 && h("p.refusal", `Dropped values: ${dropped.join(", ")}`),
  ];
}

/** @param {RunDetail["backends"]} backends */
export function describeBackends(backends) {
  const lines = Object.entries(backends).map(([name, backend]) => {
    const link =
      backend.url &&
      /^https?:\/\//.test(backend.url) &&
      h("a", { href: backend.url, target: "_blank", rel: "noreferrer" }, "Open ↗");
    const thinned = backend.thinned ? `, ${exact(backend.thinned)} thinned` : "";
    const lacking = backend.only_in_journal ?? [];
    const state = backend.state === "delivered" && lacking.length ? "incomplete" : backend.state;
    return h(
      "div.backend",
      h(
        "div.row",
        h("strong", name),
        badge(state),
        h("span.quiet", `${exact(backend.pending)} pending${thinned}`),
        link,
      ),
      backend.offline && h("div.quiet", backend.url ?? "Offline: its files are built when the run ends."),
      backend.error && h("div.refusal", withCode(backend.error)),
      lacking.map((item) => h("div.refusal", withCode(`Only in the journal: ${leftOut(item)}`))),
      backend.last_refusal && !lacking.length && h("div.refusal", `Left out: ${backend.last_refusal}`),
    );
  });
  return [h("h2", "Backends"), lines.length ? lines : h("p.quiet", "None. The run is in the local journal only.")];
}
