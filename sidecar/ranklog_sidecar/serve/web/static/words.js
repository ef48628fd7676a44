// Numbers, times and names as the page writes them.

const EXACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 21 });
const COMPACT = new Intl.NumberFormat("en", { maximumSignificantDigits: 15, notation: "compact" });

/** Puts layer2 before layer10. */
export const byName = new Intl.Collator("en", { numeric: true }).compare;

/** @param {number} number @param {string} noun */
export const count = (number, noun) => `${exact(number)} ${noun}${number === 1 ? "" : "s"}`;

const isPlain = (/** @type {number} */ number) => number === 0 || (Math.abs(number) >= 1e-4 && Math.abs(number) < 1e15);

/** With every digit. NaN and the infinities come as strings, or NaN as null. @param {Value} value */
export function exact(value) {
  if (typeof value !== "number") return value ?? "NaN";
  return isPlain(value) ? EXACT.format(value) : value.toExponential();
}

export const brief = (/** @type {Value} */ value) =>
  exact(
    typeof value === "number" && Math.abs(value) < 1e15 && Math.abs(value) >= 1e5
      ? Math.round(value)
      : rounded(value, 5),
  );

const rounded = (/** @type {Value} */ value, /** @type {number} */ digits) =>
  typeof value === "number" ? Number(value.toPrecision(digits)) : value;

/** As short as it can be with no digit lost, such as 100.15M. @param {number} value */
export function tick(value) {
  const clean = Number(value.toPrecision(14));
  return isPlain(clean) && Math.abs(clean) >= 1e4 ? COMPACT.format(clean) : exact(clean);
}

export function duration(/** @type {number} */ seconds) {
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

export const size = (/** @type {number} */ bytes) =>
  bytes < 1000
    ? count(bytes, "byte")
    : `${rounded(bytes / 1000 ** Math.floor(Math.log10(bytes) / 3), 3)} ${"kMGTP"[Math.floor(Math.log10(bytes) / 3) - 1]}B`;

export const date = (/** @type {number} */ seconds) =>
  new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });

/** Such as "ranks 0-2, 5". They come sorted. @param {number[]} ranks */
export function nameRanks(ranks) {
  const /** @type {[number, number][]} */ runs = [];
  for (const rank of ranks) runs.at(-1)?.[1] === rank - 1 ? runs[runs.length - 1][1]++ : runs.push([rank, rank]);
  const parts = runs.slice(0, 8).map(([first, last]) => (first === last ? first : `${first}-${last}`));
  return `rank${ranks.length > 1 ? "s" : ""} ${parts.join(", ")}${runs.length > 8 ? ", …" : ""}`;
}

/** @param {Me} me @param {string} user */
export const ownerName = (me, user) => (user === me.local[0] ? me.local[1] : user);

/** Such as "8 values and 1 file (the reason)". @param {LeftOut} item */
export function leftOut({ values, files, others, reason }) {
  const amounts = [
    values && count(values, "value"),
    files && count(files, "file"),
    others && count(others, "other item"),
  ];
  return `${amounts.filter(Boolean).join(" and ")} (${reason})`;
}
