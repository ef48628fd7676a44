// Where the run's time has gone: the same answer as `ranklog report` gives.

import { get } from "./api.js";
import { h, region } from "./dom.js";
import { lazily } from "./lazily.js";
import { withCode } from "./widgets.js";
import { brief, duration, percent } from "./words.js";

const ASKED_EVERY_MS = 5000;
const LEAST_SHARE_SHOWN = 0.005;

/** @param {Reference} run */
export function reportCard(run) {
  const card = region("section.card.stack.report", describeReport);
  const place = lazily(h("div.report-place", card), async () => {
    const report = await get("report", { run });
    card.show(report);
  });

  /** @param {Overview} overview */
  function show({ run: detail, has_time, revision }) {
    place.hidden = !has_time;
    const dataVersion = detail.state === "running" ? Math.floor(Date.now() / ASKED_EVERY_MS) : revision;
    place.updateFor({ choice: "", dataVersion });
  }

  return Object.assign(place, { show });
}

/** @param {TimeReport} report */
function describeReport({ seconds, running_time, gpu_hours, verdict }) {
  const uses = Object.entries(seconds)
    .map(([use, spent]) => ({ use, spent, share: spent / (running_time || 1) }))
    .filter(({ share }) => share >= LEAST_SHARE_SHOWN)
    .sort((a, b) => b.share - a.share);
  const bar = uses.map(({ use, spent, share }) => {
    const part = h(`span.use-${use}`, { title: `${use}: ${duration(spent)}` });
    part.style.flexGrow = String(share);
    return part;
  });
  const legend = uses.map(({ use, share }) => h("span", h(`span.dot.use-${use}`), `${use} ${percent(share)}`));
  const gpus = gpu_hours > 0 ? `, ${brief(Number(gpu_hours.toPrecision(3)))} GPU-hours` : "";
  return [
    h("div.row", h("h2", "Where the time went"), h("span.quiet", `${duration(running_time)}${gpus}`)),
    h("p", withCode(verdict)),
    h("div.uses", { ariaHidden: "true" }, bar),
    h("div.legend", legend),
  ];
}
