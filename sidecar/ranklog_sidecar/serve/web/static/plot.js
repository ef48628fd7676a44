// A plot: uPlot's axes, cursor and selection around our own lines. All plots on the same axis share one cursor.

import { h, region } from "./dom.js";
import { colour, paint } from "./paint.js";
import { describePoints, nearest, pointsAt } from "./readout.js";
import { xScale, yScale } from "./scale.js";

const HEIGHT = 210;
const FONT = "11px system-ui, sans-serif";
const KEYS = "Arrows move the cursor, + and - zoom, and 0 zooms out.";

/** @type {Set<Plot>} */
const plots = new Set();
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () =>
  plots.forEach((each) => each.drawing && each.draw(each.drawing)),
);

/**
 * @param {string} name
 * @param {PlotListeners} listeners
 */
export function plot(name, { onZoom, onPoint } = {}) {
  /** @type {uPlot | undefined} */
  let chart;
  /** @type {Scale} */
  let xs;
  /** @type {Scale} */
  let ys;
  /** @type {number | undefined} */
  let cursor;
  /** @type {number | undefined} */
  let mouse;
  let isPointedAt = false;
  const readout = region("div.readout", describePoints);
  const element = /** @type {Plot} */ (
    h(
      "div.plot",
      {
        tabIndex: 0,
        role: "group",
        ariaLabel: `Chart of ${name}. ${KEYS}`,
        onkeydown,
        onblur: () => pointAll(undefined),
      },
      readout,
    )
  );
  const drawing = () => /** @type {Drawing} */ (element.drawing);
  /** @param {number} left */
  const valueAt = (left) => xs.value(chart?.posToVal(left, "x") ?? 0);
  const resizing = new ResizeObserver(
    () => element.clientWidth && chart?.setSize({ width: element.clientWidth, height: HEIGHT }),
  );
  readout.ariaLive = "polite";

  /**
   * @param {() => Scale} scale
   * @param {(chart: uPlot) => number} most
   * @returns {uPlot.Axis}
   */
  const axis = (scale, most) => ({
    font: FONT,
    stroke: () => colour("quiet"),
    ticks: { show: false },
    gap: 4,
    grid: { stroke: () => colour("rule"), width: 1 },
    splits: (own) =>
      scale()
        .ticks(Math.max(2, most(own)))
        .map(scale().place),
    values: (own) =>
      scale()
        .ticks(Math.max(2, most(own)))
        .map(scale().label),
  });

  function create() {
    /** @param {string[] | null} labels */
    const longest = (labels) => Math.max(3, ...(labels ?? []).map((label) => label.length));
    const made = new uPlot(
      {
        width: element.clientWidth,
        height: HEIGHT,
        legend: { show: false },
        series: [{}, { paths: () => null, points: { show: false } }],
        padding: [8, 22, 0, 0],
        scales: { x: { time: false, range: () => xs.range }, y: { range: () => ys.range } },
        axes: [
          {
            ...axis(
              () => xs,
              (own) => own.width / (drawing().axis === "time" || drawing().window ? 110 : 80),
            ),
            size: 24,
          },
          {
            ...axis(
              () => ys,
              () => 5,
            ),
            size: (_, labels) => 10 + 7 * longest(labels),
          },
        ],
        cursor: {
          y: false,
          points: { show: false },
          drag: { x: !!onZoom, setScale: false, dist: 5 },
          bind: { dblclick: () => () => (onZoom?.(undefined), null) },
        },
        hooks: { draw: [(own) => paint(own, drawing(), xs, ys)], setSelect: [zoomToSelection] },
      },
      [
        [0, 1],
        [0, 1],
      ],
      element,
    );
    made.over.onpointermove = made.over.onpointerdown = (event) =>
      pointAll(valueAt((mouse = event.clientX - made.over.getBoundingClientRect().left)));
    made.over.onpointerleave = (event) => event.pointerType === "mouse" && pointAll((mouse = undefined));
    resizing.observe(element);
    plots.add(element);
    return made;
  }

  /** @param {uPlot} own */
  function zoomToSelection(own) {
    const { left, width } = own.select;
    own.setSelect({ left: 0, top: 0, width: 0, height: 0 }, false);
    if (width > 0) zoom(valueAt(left), valueAt(left + width));
  }

  /**
   * Rounded to a thousandth of its length, which keeps the address short.
   * @param {number} first
   * @param {number} last
   */
  function zoom(first, last) {
    const digits = Math.max(drawing().axis === "step" ? 0 : -300, Math.floor(Math.log10(last - first)) - 2);
    const [from, to] = [Math.floor(first / 10 ** digits), Math.ceil(last / 10 ** digits)].map((count) =>
      Number(`${count}e${digits}`),
    );
    if (from < to) onZoom?.([from, to]);
  }

  /**
   * A line has one point beyond each edge, unless it ends inside.
   * @param {number} first
   * @param {number} last
   */
  function zoomOut(first, last) {
    const { window, lines } = drawing();
    const goesOn =
      window &&
      lines.some(
        ({ points }) => points.length && (points[0][0] <= window[0] || points[points.length - 1][0] >= window[1]),
      );
    if (goesOn) zoom(first, last);
    else onZoom?.(undefined);
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (!chart || event.ctrlKey || event.metaKey || event.altKey) return;
    const [first, last] = xs.range.map(xs.value);
    const middle = cursor ?? (first + last) / 2;
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => step(event.shiftKey ? -20 : -1),
      ArrowRight: () => step(event.shiftKey ? 20 : 1),
      Home: () => step(-Infinity),
      End: () => step(Infinity),
      "+": () => zoom((first + middle) / 2, (last + middle) / 2),
      "-": () => zoomOut(2 * first - middle, 2 * last - middle),
      0: () => onZoom?.(undefined),
      Escape: () => pointAll(undefined),
    };
    mouse = undefined;
    if (actions[event.key]) (event.preventDefault(), actions[event.key]?.());
  }

  /** @param {number} by */
  function step(by) {
    const [first, last] = xs.range.map(xs.value);
    const slack = (last - first) * 1e-9;
    const all = drawing().lines.flatMap(({ role, points }) => (role === "smoothed" ? [] : points.map(([x]) => x)));
    const places = [...new Set(all)]
      .filter((x) => x >= first - slack && x <= last + slack)
      .sort((a, b) => a - b)
      .map((x) => /** @type {Point} */ ([x, 0]));
    const from = cursor === undefined ? (by > 0 ? -1 : places.length) : nearest(places, cursor);
    pointAll(places[Math.max(0, Math.min(places.length - 1, from + by))]?.[0]);
  }

  /** @param {number | undefined} x */
  function pointAll(x) {
    for (const other of plots) if (other.drawing?.axis === element.drawing?.axis) other.point(x, other === element);
  }

  element.point = (x, isOwn) => {
    if (!chart) return;
    isPointedAt = isOwn;
    const left = (cursor = x) === undefined ? -10 : chart.valToPos(xs.place(x ?? 0), "x");
    const found = x === undefined ? [] : pointsAt(drawing(), x, (xs.value(xs.range[1]) - xs.value(xs.range[0])) / 20);
    chart.setCursor({ left: left > chart.over.clientWidth + 1 ? -10 : left, top: 0 }, false);
    readout.show(isOwn ? found : [], drawing().axis);
    readout.classList.toggle("left", left > chart.over.clientWidth / 2);
    const { top, bottom } = element.getBoundingClientRect();
    readout.classList.toggle("above", bottom + readout.offsetHeight > innerHeight && top > innerHeight - bottom);
    onPoint?.(found.find(({ role }) => role === "main" || role === "faint")?.value);
  };
  element.draw = (given) => {
    [element.drawing, xs, ys] = [given, xScale(given), yScale(given)];
    if (chart)
      chart.setData([
        [0, 1],
        [0, 1],
      ]);
    else chart = create();
    chart.redraw(false, true);
    // Once uPlot has drawn, since the values may have moved under a mouse that rests.
    if (cursor !== undefined)
      requestAnimationFrame(() =>
        mouse === undefined ? element.point(cursor, isPointedAt) : pointAll(valueAt(mouse)),
      );
  };
  element.dispose = () => (plots.delete(element), resizing.disconnect(), chart?.destroy());
  return element;
}
