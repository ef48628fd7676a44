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
  const heading = region(
    "div.row",
    /**
     * @param {number} size
     * @param {string} href
     */
    (size, href) => [
      h("h1", size ? `${count(size, "run")} compared` : "No runs are chosen"),
      h("a.button", { href }, "Choose runs"),
    ],
  );
  const differences = region("section.card.differences", describeDifferences);
  const curves = charts({ alone: false });

  function render() {
    const runs = [...chosen()].flatMap(
      ([run, place]) => /** @type {Compared[]} */ (briefs.has(run) ? [{ run, place, brief: briefs.get(run) }] : []),
    );
    document.title = `${count(chosen().size, "run")} compared · ranklog`;
    heading.show(chosen().size, link({ view: "" }));
    differences.show(
      runs.map((each) => ("error" in each.brief ? each : { ...each, brief: { ...each.brief, keys: [], revision: 0 } })),
    );
    curves.hidden = !runs.length;
    const names = runs.map(({ brief }) => "name" in brief && brief.name);
    curves.show(
      runs.flatMap(({ run, place, brief }) => {
        if ("error" in brief) return [];
        const isNamesake = names.indexOf(brief.name) !== names.lastIndexOf(brief.name);
        return [
          {
            run,
            name: isNamesake ? `${brief.name} (${partsOf(run)[1]})` : brief.name,
            pen: penOf(place),
            keys: brief.keys,
            revision: brief.revision,
          },
        ];
      }),
      [],
    );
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

/** @param {Compared[]} runs */
function describeDifferences(runs) {
  const configs = runs.flatMap(({ brief }) => ("config" in brief ? [new Map(Object.entries(brief.config))] : []));
  const keys = [...new Set(configs.flatMap((config) => [...config.keys()]))];
  /** @param {string} key */
  const isOnlyUnset = (key) => Number(new Set(configs.flatMap((config) => config.get(key) ?? [])).size < 2);
  const differing = keys
    .filter((key) => configs.some((config) => config.get(key) !== configs[0].get(key)))
    .sort((a, b) => isOnlyUnset(a) - isOnlyUnset(b) || byName(a, b));
  const shown = differing.slice(0, MOST_DIFFERENCES);
  const rows = runs.map(({ run, place, brief }) => {
    const name = "name" in brief ? brief.name : partsOf(run)[1];
    const leave = h(
      "button.plain",
      { ariaLabel: `Leave out ${name}`, title: "Leave it out", onclick: () => choose([run], false) },
      "✕",
    );
    if ("error" in brief) return [[h("div.run", leave, h("span", name)), h("p.refusal", brief.error)]];
    const config = new Map(Object.entries(brief.config));
    return [
      h(
        "div.run",
        leave,
        swatch(penOf(place)),
        h("a", { href: linkToRun(run), title: name }, longName(name)),
        brief.state !== "finished" && badge(brief.state),
      ),
      ...shown.map((key) => config.get(key) ?? h("span.quiet", "unset")),
    ];
  });
  const [hidden, alike] = [differing.length - shown.length, keys.length - differing.length];
  const note =
    configs.length > 1 &&
    [hidden && `${count(hidden, "more difference")}.`, alike && `${count(alike, "key")} alike in all.`]
      .filter(Boolean)
      .join(" ");
  return runs.length > 0 && [h("h2", "Config differences"), grid(["Run", ...shown], rows), note && h("p.quiet", note)];
}
