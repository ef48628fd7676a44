// Paints a drawing on a plot's canvas. Runs share no steps, so each line has its own xs, which uPlot's series cannot.

/** @type {Record<Line["role"], [width: number, alpha: number]>} */
const STROKES = {
  main: [1.6, 1],
  smoothed: [1.8, 1],
  thin: [1.2, 1],
  faint: [1, 0.2],
  tail: [1.2, 0.55],
};
const FEW_POINTS = 30;

/** @param {string} name */
export const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

/**
 * @param {uPlot} plot
 * @param {Drawing} drawing
 * @param {Scale} xs
 * @param {Scale} ys
 */
export function paint(plot, { lines, band, faults, dividers, bars, log }, xs, ys) {
  const { ctx, bbox } = plot;
  const pixel = uPlot.pxRatio;
  /**
   * A canvas gives up on a line that ends too far away.
   * @param {number} place
   */
  const bounded = (place) => Math.max(-1e5, Math.min(1e5, place));
  /** @param {number} value */
  const x = (value) => bounded(plot.valToPos(xs.place(value), "x", true));
  /** @param {number} value */
  const y = (value) => bounded(plot.valToPos(ys.place(log ? Math.max(value, Number.MIN_VALUE) : value), "y", true));
  /**
   * @param {Pen} pen
   * @param {number} width
   */
  const pen = ({ colour: name, dashed }, width, alpha = 1) => {
    ctx.strokeStyle = ctx.fillStyle = colour(name);
    [ctx.lineWidth, ctx.globalAlpha, ctx.lineJoin] = [width * pixel, alpha, "bevel"];
    ctx.setLineDash(dashed ? [4 * pixel, 3 * pixel] : []);
    ctx.beginPath();
  };
  ctx.save();
  ctx.beginPath();
  ctx.rect(bbox.left - 3 * pixel, bbox.top, bbox.width + 6 * pixel, bbox.height);
  ctx.clip();

  pen({ colour: "accent", dashed: false }, 1, 0.2);
  for (const [at, low] of band) ctx.lineTo(x(at), y(low));
  for (const [at, , high] of band.toReversed()) ctx.lineTo(x(at), y(high));
  ctx.fill();
  ctx.globalAlpha = 0.8;
  for (const [from, to, height] of bars)
    ctx.fillRect(x(from), y(height), Math.max(pixel, x(to) - x(from) - pixel), y(0) - y(height));

  // A mark along the top for each value that is not finite. The line goes on through the values that are.
  for (const [at, name] of faults) {
    pen({ colour: name, dashed: false }, 1);
    ctx.fillRect(x(at) - pixel, bbox.top, 2 * pixel, 8 * pixel);
  }
  [ctx.font, ctx.textAlign, ctx.textBaseline] = [`${10 * pixel}px system-ui, sans-serif`, "right", "top"];
  dividers
    .filter(([at]) => x(at) >= bbox.left - 1 && x(at) <= bbox.left + bbox.width + 1)
    .forEach(([at, label], n) => {
      pen({ colour: "quiet", dashed: true }, 1);
      ctx.moveTo(x(at), bbox.top);
      ctx.lineTo(x(at), bbox.top + bbox.height);
      ctx.stroke();
      ctx.fillText(
        label,
        Math.max(x(at) - 4 * pixel, bbox.left + ctx.measureText(label).width),
        bbox.top + (10 + 11 * (n % 3)) * pixel,
      );
    });

  for (const line of [
    ...lines.filter(({ role }) => role === "faint"),
    ...lines.filter(({ role }) => role !== "faint"),
  ]) {
    const points = line.points.flatMap(([at, value]) =>
      typeof value === "number" && (!log || value > 0) ? [[x(at), y(value)]] : [],
    );
    pen(line.pen, ...STROKES[line.role]);
    for (const [left, top] of points) ctx.lineTo(left, top);
    ctx.stroke();
    for (const [left, top] of points.length < FEW_POINTS && line.role !== "tail" ? points : []) {
      ctx.beginPath();
      ctx.arc(left, top, 2 * pixel, 0, 2 * Math.PI);
      ctx.fill();
    }
  }
  ctx.restore();
}
