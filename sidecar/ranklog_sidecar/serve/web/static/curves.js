// Fetches one key's curves. It keeps each run's answer, so that a live run does not have the others fetched again.

import { get } from "./api.js";

export class CurveCache {
  #key;
  #isSingleRun;
  /** @type {Map<Reference, { stamp: string, answer: Curve | Trouble }>} */
  #entries = new Map();

  /**
   * @param {string} key
   * @param {boolean} isSingleRun
   */
  constructor(key, isSingleRun) {
    this.#key = key;
    this.#isSingleRun = isSingleRun;
  }

  /**
   * Gives a curve for each run that can be read, and an error for each that cannot.
   * @param {ChartSource[]} sources
   * @param {ChartView} view
   */
  async fetch(sources, view) {
    await this.#refreshStale(sources, view);
    /** @type {RunCurve[]} */
    const curves = [];
    const errors = [];
    for (const source of sources) {
      const answer = this.#entries.get(source.run)?.answer;
      if (!answer) continue;
      if ("rows" in answer) curves.push({ source, curve: answer });
      else errors.push(`${source.name}: ${answer.error}`);
    }
    return { curves, errors };
  }

  /**
   * @param {ChartSource[]} sources
   * @param {ChartView} view
   */
  async #refreshStale(sources, view) {
    const query = {
      key: this.#key,
      axis: view.axis,
      first: view.window?.[0],
      last: view.window?.[1],
      rank: view.ranks,
      smoothing: view.smooth,
      alone: this.#isSingleRun, // Then it has more points, and tells of earlier attempts.
    };
    const stale = sources.filter((source) => !this.#hasCurve(source.run, stampOf(query, source)));
    if (!stale.length) return;
    const answers = await get("curves", { ...query, run: stale.map((source) => source.run) });
    for (const [n, source] of stale.entries()) {
      this.#entries.set(source.run, { stamp: stampOf(query, source), answer: answers[n] });
    }
  }

  /**
   * An error does not count, since it may pass.
   * @param {Reference} run
   * @param {string} stamp
   */
  #hasCurve(run, stamp) {
    const entry = this.#entries.get(run);
    return entry?.stamp === stamp && "rows" in entry.answer;
  }
}

/**
 * All that an answer depends on: what was asked, and how far the run had come.
 * @param {Query} query
 * @param {ChartSource} source
 */
const stampOf = (query, source) => JSON.stringify([query, source.revision, source.keyInfo]);
