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
  if (!why?.cause) return false;
  const output = why.output.map((line) => line.text).join("\n");
  return [
    h("h2", withCode(why.cause)),
    why.ending && h("p.quiet", `Then: ${why.ending}`),
    why.stack && h("pre.stack-trace", { tabIndex: 0 }, why.stack),
    why.output.length > 0 && [
      h("h3", `The last output of rank ${why.rank}`),
      h("pre.last-output", { tabIndex: 0 }, output),
    ],
    why.stderr && [h("h3", "The last lines on descriptor 2 before the crash"), h("pre", { tabIndex: 0 }, why.stderr)],
    why.gpus.map((gpu) => h("p.quiet", `Its GPU: ${gpu.name}, number ${gpu.index}, ${gpu.uuid}.`)),
    why.memory && h("p.quiet", `Rank ${why.rank} on ${why.host} (pid ${why.pid}) had ${why.memory}.`),
  ];
}

/**
 * @param {Alert[]} alerts
 * @param {StackView[]} stacks
 */
export function describeAlerts(alerts, stacks) {
  const places = stacks.filter((stack) => stack.frames.length).map(describeStack);
  const newestFirst = alerts.toReversed();
  const activeFirst = newestFirst.toSorted((a, b) => Number(b.active) - Number(a.active));
  return [places, folded(activeFirst.map(describeAlert), MOST_ALERTS, "more alert")];
}

/** @param {StackView} stack */
function describeStack(stack) {
  const summary = h("summary", withCode(`${nameRanks(stack.ranks)} ${stack.place}`));
  const lines = stack.frames.map(([file, line, name]) => `File "${file}", line ${line}, in ${name}`);
  return h("details", summary, h("pre", lines.join("\n")));
}

/** @param {Alert} alert */
function describeAlert({ kind, message, active, time }) {
  const isCleared = !active && kind !== "user"; // A script's own alert is an event, and has no end.
  return h(
    isCleared ? "div.alert.cleared" : "div.alert",
    badge(kind),
    h("div", withCode(message), isCleared && " (cleared)"),
    time && h("time.quiet", date(time)),
  );
}

/** @param {Attempt[]} attempts */
export function describeAttempts(attempts) {
  if (!attempts.length) return false;
  const lines = attempts.toReversed().map((attempt, n) => describeAttempt(attempt, n === 0));
  return [h("h2", "Attempts"), h("div.alerts", folded(lines, MOST_ATTEMPTS, "earlier attempt"))];
}

/**
 * @param {Attempt} attempt
 * @param {boolean} isNewest its failure is at the top of the page, and is not told again
 */
function describeAttempt(attempt, isNewest) {
  const words = [`Attempt ${attempt.number}`, date(attempt.started)];
  if (attempt.step !== null) words.push(`to step ${exact(attempt.step)}`);
  const cause = !isNewest && describeCause(attempt);
  const story = h("div", h("span.quiet", words.join(" · ")), cause, describeChanges(attempt));
  return h("div.alert.attempt", badge(attempt.state), story);
}

/** @param {Attempt} attempt */
function describeCause({ cause, details }) {
  if (!cause) return false;
  if (!details) return h("div", withCode(cause));
  return h("details", h("summary", withCode(cause)), h("pre", details));
}

/** @param {Attempt} attempt */
function describeChanges({ changes }) {
  if (!changes.length) return false;
  return h("details", h("summary", count(changes.length, "change")), facts(changes));
}

/**
 * @param {HTMLElement[]} lines
 * @param {number} most
 * @param {string} noun
 */
function folded(lines, most, noun) {
  if (lines.length <= most) return lines;
  const rest = lines.slice(most);
  return [lines.slice(0, most), h("details", h("summary", count(rest.length, noun)), rest)];
}
