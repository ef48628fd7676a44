// What is wrong with a run, and what went wrong in its earlier attempts.

import { h } from "./dom.js";
import { badge, facts, withCode } from "./widgets.js";
import { count, date, exact, nameRanks } from "./words.js";

const MOST_ALERTS = 5;
const MOST_ATTEMPTS = 4;

/**
 * The same answer as `ranklog why` gives.
 * @param {Why | null} why
 */
export function describeWhy(why) {
  return (
    why?.cause && [
      h("h2", withCode(why.cause)),
      why.ending && h("p.quiet", `Then: ${why.ending}`),
      why.stack && h("pre.stack-trace", { tabIndex: 0 }, why.stack),
      why.output.length > 0 && [
        h("h3", `The last output of rank ${why.rank}`),
        h("pre.last-output", { tabIndex: 0 }, why.output.map((line) => line.text).join("\n")),
      ],
      why.stderr && [h("h3", "The last lines on descriptor 2 before the crash"), h("pre", { tabIndex: 0 }, why.stderr)],
      why.gpus.map((gpu) => h("p.quiet", `Its GPU: ${gpu.name}, number ${gpu.index}, ${gpu.uuid}.`)),
      why.memory && h("p.quiet", `Rank ${why.rank} on ${why.host} (pid ${why.pid}) had ${why.memory}.`),
    ]
  );
}

/**
 * @param {Alert[]} alerts
 * @param {StackView[]} stacks
 */
export function describeAlerts(alerts, stacks) {
  const places = stacks
    .filter((stack) => stack.frames.length)
    .map((stack) =>
      h(
        "details",
        h("summary", withCode(`${nameRanks(stack.ranks)} ${stack.place}`)),
        h("pre", stack.frames.map(([file, line, name]) => `File "${file}", line ${line}, in ${name}`).join("\n")),
      ),
    );
  const lines = alerts
    .toReversed()
    .sort((a, b) => Number(b.active) - Number(a.active))
    .map(({ kind, message, active, time }) => {
      const isCleared = !active && kind !== "user"; // a script's own alert is an event, and has no end
      return h(
        isCleared ? "div.alert.cleared" : "div.alert",
        badge(kind),
        h("div", withCode(message), isCleared && " (cleared)"),
        time && h("time.quiet", date(time)),
      );
    });
  return [places, folded(lines, MOST_ALERTS, "more alert")];
}

/** @param {Attempt[]} attempts */
export function describeAttempts(attempts) {
  const lines = attempts.toReversed().map((attempt, n) => {
    const words = [
      `Attempt ${attempt.number}`,
      date(attempt.started),
      attempt.step !== null && `to step ${exact(attempt.step)}`,
    ]
      .filter(Boolean)
      .join(" · ");
    const isPast = n > 0; // the newest one's failure is at the top of the page
    return h(
      "div.alert.attempt",
      badge(attempt.state),
      h(
        "div",
        h("span.quiet", words),
        isPast &&
          attempt.cause &&
          (attempt.details
            ? h("details", h("summary", withCode(attempt.cause)), h("pre", attempt.details))
            : h("div", withCode(attempt.cause))),
        attempt.changes.length > 0 &&
          h("details", h("summary", count(attempt.changes.length, "change")), facts(attempt.changes)),
      ),
    );
  });
  return attempts.length > 0 && [h("h2", "Attempts"), h("div.alerts", folded(lines, MOST_ATTEMPTS, "earlier attempt"))];
}

/**
 * @param {HTMLElement[]} lines
 * @param {number} most
 * @param {string} noun
 */
const folded = (lines, most, noun) => [
  lines.slice(0, most),
  lines.length > most && h("details", h("summary", count(lines.length - most, noun)), lines.slice(most)),
];
