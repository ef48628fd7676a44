// How strongly each cell of a heat map is coloured. It touches no element.

/** Even the lowest value has a little colour, which tells it from no value. */
const PALEST = 0.05;
/** The colour is full at so many times the usual distance from the median, so that noise stays pale. */
const FULL_AT = 6;
/** A rank stands out if its usual strength is above this. */
const STANDS_OUT_AT = 0.6;
const MOST_STANDING_OUT = 8;

/**
 * From the lowest value to the highest.
 * @param {Value[][]} rows
 * @returns {HeatScale}
 */
export function plainScale(rows) {
  const all = sortedNumbers(rows.flat());
  const low = all[0] ?? 0;
  const high = all.at(-1) ?? 0;
  const spread = high - low || 1;
  return { ends: [low, high], strength: (value) => PALEST + ((1 - PALEST) * (value - low)) / spread };
}

/**
 * A falling loss would hide the ranks' differences, so each column is set against its own median.
 * @param {Value[][]} rows
 * @returns {HeatScale}
 */
export function relativeScale(rows) {
  const columns = (rows[0] ?? []).map((_, column) => rows.map((row) => row[column]));
  const medians = columns.map((cells) => median(sortedNumbers(cells)));
  /** @type {HeatScale["strength"]} */
  const distanceOf = (value, column) => Math.abs(value - medians[column]);
  const distances = sortedNumbers(rows.flatMap((cells) => mapNumbers(cells, distanceOf)));
  const greatest = distances.at(-1) ?? 0;
  const usual = median(distances);
  const full = usual ? Math.min(greatest, FULL_AT * usual) : greatest;
  return { ends: [-full, full], strength: (value, column) => (value - medians[column]) / (full || 1) };
}

/**
 * The few ranks that are far from the median for most of the time, with the farthest first.
 * @param {HeatRank[]} ranks
 * @param {HeatScale} scale
 */
export function standingOut(ranks, scale) {
  const measured = ranks.map(([rank, cells]) => {
    const strengths = sortedNumbers(mapNumbers(cells, scale.strength));
    return { rank, usual: Math.abs(median(strengths)) };
  });
  const far = measured.filter(({ usual }) => usual > STANDS_OUT_AT).sort((a, b) => b.usual - a.usual);
  return far.slice(0, MOST_STANDING_OUT).map(({ rank }) => rank);
}

/**
 * A cell that has no number becomes null.
 * @param {Value[]} cells
 * @param {(value: number, column: number) => number} convert
 */
function mapNumbers(cells, convert) {
  return cells.map((value, column) => (typeof value === "number" ? convert(value, column) : null));
}

/** @param {Value[]} values */
const sortedNumbers = (values) => values.filter((value) => typeof value === "number").sort((a, b) => a - b);

/**
 * It is 0 if there are no values.
 * @param {number[]} sorted
 */
function median(sorted) {
  const lower = sorted[Math.floor((sorted.length - 1) / 2)];
  const upper = sorted[Math.floor(sorted.length / 2)];
  return (lower + upper) / 2 || 0;
}
