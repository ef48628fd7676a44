// Numbers, times and names as the page writes them.

export const MINUTE = 60;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

// Outside these sizes a number is written with an exponent.
const LEAST_PLAIN = 1e-4;
const MOST_PLAIN = 1e15;
const BRIEF_DIGITS = 5;
/** From this size on, a tick is written with a letter, as in 10K. */
const LEAST_COMPACT = 1e4;
/** A tick is a product of floats, so its digits beyond these are noise. */
const TICK_DIGITS = 14;
const MOST_RANGES = 8;
const KEY_PREFIX = "key:";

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
const isPlain = (number) => number === 0 || (Math.abs(number) >= LEAST_PLAIN && Math.abs(number) < MOST_PLAIN);

/**
 * With every digit. NaN and the infinities come as strings, or NaN as null.
 * @param {Value} value
 */
export function exact(value) {
  if (typeof value !== "number") return value ?? "NaN";
  return isPlain(value) ? EXACT.format(value) : value.toExponential();
}

/**
 * With a few digits, but with all those before the point.
 * @param {Value} value
 */
export function brief(value) {
  if (typeof value !== "number") return exact(value);
  const hasLongWholePart = isPlain(value) && Math.abs(value) >= 10 ** BRIEF_DIGITS;
  return exact(hasLongWholePart ? Math.round(value) : rounded(value, BRIEF_DIGITS));
}

/**
 * @param {number} value
 * @param {number} digits
 */
const rounded = (value, digits) => Number(value.toPrecision(digits));

/** @param {number} share */
export const percent = (share) => `${Math.round(100 * share)}%`;

/**
 * As short as it can be with no digit lost, such as 100.15M.
 * @param {number} value
 */
export function tick(value) {
  const clean = rounded(value, TICK_DIGITS);
  return isPlain(clean) && Math.abs(clean) >= LEAST_COMPACT ? COMPACT.format(clean) : exact(clean);
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds > 0 && seconds < 1) return `${rounded(seconds * 1000, 3)} ms`;
  if (seconds < 2 * MINUTE) return `${rounded(seconds, 4)} s`;
  const whole = Math.round(seconds);
  const parts = [
    [Math.floor(whole / DAY), "d"],
    [Math.floor(whole / HOUR) % 24, "h"],
    [Math.floor(whole / MINUTE) % 60, "min"],
    [whole % 60, "s"],
  ];
  const nonZero = parts.filter(([number]) => number);
  return nonZero.flat().join(" ");
}

/** @param {number} bytes */
export function size(bytes) {
  if (bytes < 1000) return count(bytes, "byte");
  const thousands = Math.floor(Math.log10(bytes) / 3);
  const prefix = "kMGTP"[thousands - 1];
  return `${rounded(bytes / 1000 ** thousands, 3)} ${prefix}B`;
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
  /** @type {{ first: number, last: number }[]} */
  const ranges = [];
  for (const rank of ranks) {
    const latest = ranges.at(-1);
    if (latest?.last === rank - 1) latest.last = rank;
    else ranges.push({ first: rank, last: rank });
  }
  const parts = ranges.slice(0, MOST_RANGES).map(({ first, last }) => (first === last ? first : `${first}-${last}`));
  if (ranges.length > MOST_RANGES) parts.push("…");
  const noun = ranks.length > 1 ? "ranks" : "rank";
  return `${noun} ${parts.join(", ")}`;
}

/**
 * How a key is written in the address and in menus, where it must not pass for "step" or "time".
 * @param {string} key
 */
export const keyChoice = (key) => KEY_PREFIX + key;

/**
 * The key that a choice names, or "" if it names none.
 * @param {string} choice
 */
export const keyIn = (choice) => (choice.startsWith(KEY_PREFIX) ? choice.slice(KEY_PREFIX.length) : "");

/**
 * An entry of a menu.
 * @param {string} key
 * @returns {Entry}
 */
export const keyOption = (key) => [keyChoice(key), key];

/**
 * @param {Me} me
 * @param {string} user
 */
export function ownerName(me, user) {
  const [localUser, localName] = me.local;
  return user === localUser ? localName : user;
}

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
