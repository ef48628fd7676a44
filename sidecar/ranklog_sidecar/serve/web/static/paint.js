// Paints a drawing on uPlot's canvas. The sizes below are in CSS pixels, and `ratio` turns them into the canvas's own.

/** @type {Record<Line["role"], Stroke>} */
const STROKES = {
  main: { width: 1.6, alpha: 1 },
  raw: { width: 1, alpha: 0.2 },
  smoothed: { width: 1.8, alpha: 1 },
  rank: { width: 1.2, alpha: 1 },
  superseded: { width: 1.2, alpha: 0.55 },
};
const MARK_STROKE = { width: 1, alpha: 1 };
const BAND_STROKE = { width: 1, alpha: 0.2 };
const BAR_STROKE = { width: 1, alpha: 0.8 };
const ACCENT_PEN = { colour: "accent", dashed: false };
const DIVIDER_PEN = { colour: "quiet", dashed: true };
const DASHES = [4, 3];

/** A line with fewer points than this has a dot on each. */
const FEW_POINTS = 30;
const DOT_RADIUS = 2;
/** The room at both sides, so that a dot on the edge is not cut in half. */
const OVERHANG = 3;
const FAULT_MARK = { width: 2, height: 8 };
/** The dividers' labels take turns on a few rows, so that neighbours do not overlap. */
const LABEL = { fontSize: 10, gap: 4, top: 10, rowHeight: 11, rows: 3 };
/** A canvas gives up on a line that ends too far away. */
const FARTHEST_PIXEL = 1e5;

/** @param {string} name a variable of the style sheet */
export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * @param {uPlot} uplot
 * @param {Scene} scene
 */
export function paint(uplot, scene) {
  const { band, bars, faults, dividers, lines, log } = scene.drawing;
  const surface = surfaceOf(uplot, scene);
  const { context, area, ratio } = surface;
  context.save();
  context.beginPath();
  context.rect(area.left - OVERHANG * ratio, area.top, area.width + 2 * OVERHANG * ratio, area.height);
  context.clip();

  paintBand(surface, band);
  paintBars(surface, bars);
  paintFaults(surface, faults);
  paintDividers(surface, dividers);
  // Raw lines go first, so that none lies over another run's smoothed line.
  const rawLines = lines.filter(({ role }) => role === "raw");
  const otherLines = lines.filter(({ role }) => role !== "raw");
  for (const line of [...rawLines, ...otherLines]) paintLine(surface, line, log);
  context.restore();
}

/**
 * @param {uPlot} uplot
 * @param {Scene} scene
 * @returns {Surface}
 */
function surfaceOf(uplot, { drawing, xScale, yScale }) {
  /**
   * @param {number} units
   * @param {"x" | "y"} axis
   */
  function pixelOf(units, axis) {
    const inCanvasPixels = true;
    const pixel = uplot.valToPos(units, axis, inCanvasPixels);
    return Math.max(-FARTHEST_PIXEL, Math.min(FARTHEST_PIXEL, pixel));
  }
  // The band may reach down to zero, which has no logarithm.
  const leastY = drawing.log ? Number.MIN_VALUE : -Infinity;
  return {
    context: uplot.ctx,
    area: uplot.bbox,
    ratio: uPlot.pxRatio,
    pixelX: (x) => pixelOf(xScale.toUnits(x), "x"),
    pixelY: (y) => pixelOf(yScale.toUnits(Math.max(y, leastY)), "y"),
  };
}

/**
 * @param {Surface} surface
 * @param {Pen} pen
 * @param {Stroke} stroke
 */
function beginPath({ context, ratio }, pen, { width, alpha }) {
  const style = colour(pen.colour);
  context.strokeStyle = style;
  context.fillStyle = style;
  context.lineWidth = width * ratio;
  context.globalAlpha = alpha;
  context.lineJoin = "bevel";
  context.setLineDash(pen.dashed ? DASHES.map((dash) => dash * ratio) : []);
  context.beginPath();
}

/**
 * Its outline goes along the lowest values, and back along the highest.
 * @param {Surface} surface
 * @param {Drawing["band"]} band
 */
function paintBand(surface, band) {
  const { context, pixelX, pixelY } = surface;
  beginPath(surface, ACCENT_PEN, BAND_STROKE);
  for (const [x, low] of band) context.lineTo(pixelX(x), pixelY(low));
  for (const [x, , high] of band.toReversed()) context.lineTo(pixelX(x), pixelY(high));
  context.fill();
}

/**
 * @param {Surface} surface
 * @param {Drawing["bars"]} bars
 */
function paintBars(surface, bars) {
  const { context, ratio, pixelX, pixelY } = surface;
  const onePixel = ratio;
  beginPath(surface, ACCENT_PEN, BAR_STROKE);
  for (const [from, to, height] of bars) {
    const widthLessGap = pixelX(to) - pixelX(from) - onePixel;
    context.fillRect(pixelX(from), pixelY(height), Math.max(onePixel, widthLessGap), pixelY(0) - pixelY(height));
  }
}

/**
 * A mark along the top for each value that is not finite. The line goes on through the values that are.
 * @param {Surface} surface
 * @param {Drawing["faults"]} faults
 */
function paintFaults(surface, faults) {
  const { context, area, ratio, pixelX } = surface;
  const width = FAULT_MARK.width * ratio;
  const height = FAULT_MARK.height * ratio;
  for (const [x, name] of faults) {
    beginPath(surface, { colour: name, dashed: false }, MARK_STROKE);
    context.fillRect(pixelX(x) - width / 2, area.top, width, height);
  }
}

/**
 * @param {Surface} surface
 * @param {Drawing["dividers"]} dividers
 */
function paintDividers(surface, dividers) {
  const { context, area, ratio, pixelX } = surface;
  context.font = `${LABEL.fontSize * ratio}px system-ui, sans-serif`;
  context.textAlign = "right";
  context.textBaseline = "top";
  // A pixel of slack keeps a divider that is right on an edge.
  const inSight = dividers.filter(([x]) => pixelX(x) >= area.left - 1 && pixelX(x) <= area.left + area.width + 1);
  for (const [n, [x, label]] of inSight.entries()) {
    beginPath(surface, DIVIDER_PEN, MARK_STROKE);
    context.moveTo(pixelX(x), area.top);
    context.lineTo(pixelX(x), area.top + area.height);
    context.stroke();

    // The label ends just before its divider, unless it would then begin outside the plot.
    const earliestEnd = area.left + context.measureText(label).width;
    const labelEnd = Math.max(pixelX(x) - LABEL.gap * ratio, earliestEnd);
    const row = n % LABEL.rows;
    const labelTop = area.top + (LABEL.top + LABEL.rowHeight * row) * ratio;
    context.fillText(label, labelEnd, labelTop);
  }
}

/**
 * @param {Surface} surface
 * @param {Line} line
 * @param {boolean} isLog
 */
function paintLine(surface, { points, pen, role }, isLog) {
  const { context, ratio, pixelX, pixelY } = surface;
  const pixels = [];
  for (const [x, y] of points) {
    const hasAPlace = typeof y === "number" && (!isLog || y > 0);
    if (hasAPlace) pixels.push([pixelX(x), pixelY(y)]);
  }
  beginPath(surface, pen, STROKES[role]);
  for (const [across, down] of pixels) context.lineTo(across, down);
  context.stroke();

  const hasDots = pixels.length < FEW_POINTS && role !== "superseded";
  if (!hasDots) return;
  for (const [across, down] of pixels) {
    context.beginPath();
    context.arc(across, down, DOT_RADIUS * ratio, 0, 2 * Math.PI);
    context.fill();
  }
}
