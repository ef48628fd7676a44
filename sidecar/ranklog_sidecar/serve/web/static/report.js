// Where the run's time has gone: the same answer as `ranklog report` gives.

import { get } from "./api.js";
import { h, lazily, region } from "./dom.js";
import { withCode } from "./widgets.js";
import { brief, duration } from "./words.js";

const ASKED_EVERY = 5000;
const LEAST_SHOWN = 0.005;

/** @param {Reference} run */
export function reportCard(run) {
  const card = region("section.card.stack.report", describeReport);
  const place = lazily(h("div.report-place", card), async () => card.show(await get("report", { run })));

  /** @param {Overview} overview */
  function show({ run: detail, has_time, revision }) {
    place.hidden = !has_time;
    place.want("", detail.state === "running" ? Math.floor(Date.now() / ASKED_EVERY) : revision);
  }

  return Object.assign(place, { show });
}

/** @param {TimeReport} report */
function describeReport({ seconds, running_time, gpu_hours, verdict }) {
  const uses = Object.entries(seconds)
    .map(([use, each]) => ({ use, each, share: each / (running_time || 1) }))
    .filter(({ share }) => share >= LEAST_SHOWN)
    .sort((a, b) => b.share - a.share);
  const bar = uses.map(({ use, each, share }) => {
    const part = h(`span.use-${use}`, { title: `${use}: ${duration(each)}` });
    part.style.flexGrow = String(share);
    return part;
  });
  const gpus = gpu_hours > 0 ? `, ${brief(Number(gpu_hours.toPrecision(3)))} GPU-hours` : "";
  return [
    h("div.row", h("h2", "Where the time went"), h("span.quiet", `${duration(running_time)}${gpus}`)),
    h("p", withCode(verdict)),
    h("div.uses", { ariaHidden: "true" }, bar),
    h(
      "div.legend",
      uses.map(({ use, share }) => h("span", h(`span.dot.use-${use}`), `${use} ${Math.round(100 * share)}%`)),
    ),
  ];
}
