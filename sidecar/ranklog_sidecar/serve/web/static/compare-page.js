// The chosen runs on the same charts, beside what their configs differ in.

import { link, linkToRun, partsOf } from "./address.js";
import { get } from "./api.js";
import { charts } from "./charts.js";
import { choose, chosen, penOf, swatch } from "./chosen.js";
import { h, region } from "./dom.js";
import { badge, grid, longName } from "./widgets.js";
import { byName, count } from "./words.js";

const MOST_DIFFERENCES = 100;

export function comparePage() {
  /** @type {Map<Reference, Brief | Trouble>} */
  let briefs = new Map();
  const heading = region("div.row", describeHeading);
  const differences = region("section.card.differences", describeDifferences);
  const curves = charts({ isSingleRun: false });

  function render() {
    const places = chosen();
    /** @type {Compared[]} */
    const runs = [];
    for (const [run, place] of places) {
      const brief = briefs.get(run);
      if (brief) runs.push({ run, place, brief });
    }
    document.title = `${count(places.size, "run")} compared · ranklog`;
    heading.show(places.size, link({ view: "" }));
    differences.show(runs.map(withoutProgress));
    curves.hidden = !runs.length;
    curves.show(sourcesOf(runs), []);
  }

  async function refresh() {
    const runs = [...chosen().keys()];
    const answers = runs.length ? await get("briefs", { run: runs }) : [];
    briefs = new Map(runs.map((run, n) => [run, answers[n]]));
    if (body.isConnected) render();
  }

  const body = h("div.stack", heading, h("div.beside", differences, curves));
  return Object.assign(body, { refresh, render, dispose: curves.dispose });
}

/**
 * @param {number} size
 * @param {string} href
 */
function describeHeading(size, href) {
  const title = size ? `${count(size, "run")} compared` : "No runs are chosen";
  return [h("h1", title), h("a.button", { href }, "Choose runs")];
}

/**
 * The table of differences need not be built again whenever a run logs a value.
 * @param {Compared} compared
 * @returns {Compared}
 */
function withoutProgress(compared) {
  if ("error" in compared.brief) return compared;
  return { ...compared, brief: { ...compared.brief, keys: [], revision: 0 } };
}

/**
 * The runs that can be read. Those that share a name are told apart by their ids.
 * @param {Compared[]} runs
 */
function sourcesOf(runs) {
  const names = runs.map(({ brief }) => "name" in brief && brief.name);
  /** @type {Source[]} */
  const sources = [];
  for (const { run, place, brief } of runs) {
    if ("error" in brief) continue;
    const [, id] = partsOf(run);
    const isNamesake = names.indexOf(brief.name) !== names.lastIndexOf(brief.name);
    const name = isNamesake ? `${brief.name} (${id})` : brief.name;
    sources.push({ run, name, pen: penOf(place), keys: brief.keys, revision: brief.revision });
  }
  return sources;
}

/** @param {Compared[]} runs */
function describeDifferences(runs) {
  if (!runs.length) return false;
  const readable = runs.map(({ brief }) => brief).filter((brief) => "config" in brief);
  const configs = readable.map(configOf);
  const keys = [...new Set(configs.flatMap((config) => [...config.keys()]))];
  const differing = differingKeys(keys, configs);
  const shown = differing.slice(0, MOST_DIFFERENCES);
  const rows = runs.map((compared) => describeRun(compared, shown));

  const hidden = differing.length - shown.length;
  const alike = keys.length - differing.length;
  const notes = [];
  if (hidden) notes.push(`${count(hidden, "more difference")}.`);
  if (alike) notes.push(`${count(alike, "key")} alike in all.`);
  const hasNote = configs.length > 1 && notes.length > 0;
  return [h("h2", "Config differences"), grid(["Run", ...shown], rows), hasNote && h("p.quiet", notes.join(" "))];
}

/** @param {Brief} brief */
const configOf = (brief) => new Map(Object.entries(brief.config));

/**
 * Keys that have several values come before those that are only unset in some runs.
 * @param {string[]} keys
 * @param {Map<string, string>[]} configs
 */
function differingKeys(keys, configs) {
  /** @param {string} key */
  const differs = (key) => configs.some((config) => config.get(key) !== configs[0].get(key));
  /** @param {string} key */
  function isOnlyUnset(key) {
    const values = new Set(configs.map((config) => config.get(key)));
    values.delete(undefined);
    return values.size < 2;
  }
  const differing = keys.filter(differs).sort(byName);
  return [...differing.filter((key) => !isOnlyUnset(key)), ...differing.filter(isOnlyUnset)];
}

/**
 * The cells of a run's row.
 * @param {Compared} compared
 * @param {string[]} keys
 * @returns {Child[]}
 */
function describeRun({ run, place, brief }, keys) {
  const [, id] = partsOf(run);
  const name = "name" in brief ? brief.name : id;
  const leave = h(
    "button.plain",
    { ariaLabel: `Leave out ${name}`, title: "Leave it out", onclick: () => choose([run], false) },
    "✕",
  );
  if ("error" in brief) {
    const onlyCell = [h("div.run", leave, h("span", name)), h("p.refusal", brief.error)];
    return [onlyCell];
  }
  const title = h(
    "div.run",
    leave,
    swatch(penOf(place)),
    h("a", { href: linkToRun(run), title: name }, longName(name)),
    brief.state !== "finished" && badge(brief.state),
  );
  const config = configOf(brief);
  const values = keys.map((key) => config.get(key) ?? h("span.quiet", "unset"));
  return [title, ...values];
}
