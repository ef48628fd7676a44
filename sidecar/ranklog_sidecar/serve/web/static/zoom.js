// The arithmetic of zooming a plot, in data values. It touches no element.

/** A power of ten that is much smaller would lose digits as a float, and then become zero. */
const LEAST_EXPONENT = -300;

/**
 * The span at `factor` times its length. The anchor keeps its place on the screen.
 * @param {Span} span
 * @param {number} factor
 * @param {number} [anchor] the middle, unless it is given
 * @returns {Span}
 */
export function scaledAround([first, last], factor, anchor = (first + last) / 2) {
  /** @param {number} edge it ends up `factor` times as far from the anchor */
  const moved = (edge) => factor * edge + (1 - factor) * anchor;
  return [moved(first), moved(last)];
}

/**
 * Rounds both ends outward, which keeps the address short: 1234.5 to 5678.9 becomes 1230 to 5680. They become
 * multiples of the power of ten that is between a thousandth and a hundredth of the span's length.
 * @param {Span} span
 * @param {boolean} isWholeNumbers whether the ends must have no fraction, like steps
 * @returns {Span}
 */
export function roundedOutward([first, last], isWholeNumbers) {
  const exponentOfLength = Math.floor(Math.log10(last - first));
  const exponentOfHundredth = exponentOfLength - 2;
  const exponent = Math.max(exponentOfHundredth, isWholeNumbers ? 0 : LEAST_EXPONENT);
  const power = 10 ** exponent;
  return [timesTenToThe(Math.floor(first / power), exponent), timesTenToThe(Math.ceil(last / power), exponent)];
}

/**
 * It goes through text, since "3e-1" is read as 0.3, while 3 * 0.1 is 0.30000000000000004.
 * @param {number} factor
 * @param {number} exponent
 */
export const timesTenToThe = (factor, exponent) => Number(`${factor}e${exponent}`);

/**
 * Whether zooming out would show more. The daemon sends one point beyond each edge of a zoomed stretch, so a line
 * whose points are all inside has no others.
 * @param {Drawing} drawing
 */
export function continuesBeyondZoom(drawing) {
  if (!drawing.window) return false;
  const [first, last] = drawing.window;
  return drawing.lines.some(({ points }) => {
    if (!points.length) return false;
    const [startX] = points[0];
    const [endX] = points[points.length - 1];
    return startX <= first || endX >= last;
  });
}
