// Numbers, times and names as the page writes them.

const EXACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 21 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 15, notation: "compact" });

/** Puts layer2 before layer10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/**
 * @param {number} number
 * @param {string} noun
 */
export const count = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

/** @param {number} number */
const isPlain = (number) => number === 0 || (Math.abs(number) >= 1e-4 && Math.abs(number) < 1e15);

/**
 * With every digit. NaN and the infinities come as strings, or NaN as null.
 * @param {Value} value
 */
export function exact(value) {
  if (typeof value !== "number") return value ?? "NaN";
  return isPlain(value) ? EXACT.format(value) : value.toExponential();
}

/** @param {Value} value */
export const brief = (value) =>
  exact(
    typeof value === "number" && Math.abs(value) < 1e15 && Math.abs(value) >= 1e5
      ? Math.round(value)
      : rounded(value, 5),
  );

/**
 * @param {Value} value
 * @param {number} digits
 */
const rounded = (value, digits) => (typeof value === "number" ? Number(value.toPrecision(digits)) : value);

/**
 * As short as it can be with no digit lost, such as 100.15M.
 * @param {number} value
 */
export function tick(value) {
  const clean = Number(value.toPrecision(14));
  return isPlain(clean) && Math.abs(clean) >= 1e4 ? COMPACT.format(clean) : exact(clean);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${rounded(seconds * 1000, 3)} ms`;
  if (seconds < 120) return `${rounded(seconds, 4)} s`;
  const whole = Math.round(seconds);
  const parts = [
    [Math.floor(whole / 86400), "d"],
    [Math.floor(whole / 3600) % 24, "h"],
    [Math.floor(whole / 60) % 60, "min"],
    [whole % 60, "s"],
  ];
  return parts
    .filter(([number]) => number)
    .flat()
    .join(" ");
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return count(bytes, "byte");
  const thousands = Math.floor(Math.log10(bytes) / 3);
  return `${rounded(bytes / 1000 ** thousands, 3)} ${"kMGTP"[thousands - 1]}B`;
}

/** @param {number} seconds */
export const date = (seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** @param {number} seconds */
export const clock = (seconds) => new Date(seconds * 1000).toLocaleTimeString([], { hourCycle: "h23" });

/**
 * Such as "ranks 0-2, 5". They come sorted.
 * @param {number[]} ranks
 */
export function nameRanks(ranks) {
  /** @type {[number, number][]} */
  const runs = [];
  for (const rank of ranks) runs.at(-1)?.[1] === rank - 1 ? runs[runs.length - 1][1]++ : runs.push([rank, rank]);
  const parts = runs.slice(0, 8).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `rank${ranks.length > 1 ? "s" : ""} ${parts.join(", ")}${runs.length > 8 ? ", …" : ""}`;
}

/**
 * @param {Me} me
 * @param {string} user
 */
export const ownerName = (me, user) => (user === me.local[0] ? me.local[1] : user);

/**
 * Such as "8 values and 1 file (the reason)".
 * @param {LeftOut} item
 */
export function leftOut({ values, files, others, reason }) {
  const amounts = [
    values && count(values, "value"),
    files && count(files, "file"),
    others && count(others, "other item"),
  ];
  return `${amounts.filter(Boolean).join(" and ")} (${reason})`;
}
