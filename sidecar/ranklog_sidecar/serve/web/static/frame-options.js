// How uPlot is set up. It draws the axes and the grid, but none of the lines: all its series must share their xs,
// and runs share no steps. So it gets one invisible series, and paint.js draws on its canvas. Sizes are in pixels.

import { colour, paint } from "./paint.js";

export const HEIGHT = 210;
const FONT = "11px system-ui, sans-serif";
const PADDING = { top: 8, right: 22, bottom: 0, left: 0 };
const SHORTEST_DRAG = 5;

const X_AXIS_HEIGHT = 24;
const ROOM_PER_X_LABEL = 80;
const ROOM_PER_LONG_X_LABEL = 110;

const MOST_Y_TICKS = 5;
const Y_AXIS_MARGIN = 10;
const LETTER_WIDTH = 7;
const FEWEST_LETTERS = 3;

const FEWEST_TICKS = 2;

/**
 * uPlot draws no axes without data. These numbers are never shown, and the scales' ranges do not come from them.
 * @returns {uPlot.AlignedData}
 */
export function placeholderData() {
  const xs = [0, 1];
  const ys = [0, 1];
  return [xs, ys];
}

/**
 * @param {object} frame
 * @param {number} frame.width
 * @param {() => Scene} frame.scene gives the present one, since the options outlive many drawings
 * @param {boolean} frame.canSelect
 * @param {() => void} frame.onDragEnd
 * @param {() => void} frame.onDoubleClick
 * @returns {uPlot.Options}
 */
export function uplotOptions({ width, scene, canSelect, onDragEnd, onDoubleClick }) {
  const xSeries = {};
  const invisibleSeries = { paths: () => null, points: { show: false } };
  function doubleClickListener() {
    onDoubleClick();
    return null;
  }
  return {
    width,
    height: HEIGHT,
    padding: [PADDING.top, PADDING.right, PADDING.bottom, PADDING.left],
    legend: { show: false },
    series: [xSeries, invisibleSeries],
    scales: {
      x: { time: false, range: () => scene().xScale.unitRange },
      y: { range: () => scene().yScale.unitRange },
    },
    axes: [xAxis(scene), yAxis(scene)],
    // uPlot's own zoom, by a drag or a double click, is turned off, since a zoom needs new points from the daemon.
    cursor: {
      y: false,
      points: { show: false },
      drag: { x: canSelect, setScale: false, dist: SHORTEST_DRAG },
      bind: { dblclick: () => doubleClickListener },
    },
    hooks: {
      draw: [(uplot) => paint(uplot, scene())],
      setSelect: [onDragEnd],
    },
  };
}

/**
 * @param {() => Scene} scene
 * @returns {uPlot.Axis}
 */
function xAxis(scene) {
  /** @param {uPlot} uplot */
  function mostTicks(uplot) {
    const { drawing } = scene();
    // Times are long, as in "1 h 30 min", and so are the numbers of a zoomed stretch, as in "100.15M".
    const hasLongLabels = drawing.axis === "time" || drawing.window !== undefined;
    const room = hasLongLabels ? ROOM_PER_LONG_X_LABEL : ROOM_PER_X_LABEL;
    return Math.max(FEWEST_TICKS, uplot.width / room);
  }
  const scale = () => scene().xScale;
  return { ...axisOf(scale, mostTicks), size: X_AXIS_HEIGHT };
}

/**
 * @param {() => Scene} scene
 * @returns {uPlot.Axis}
 */
function yAxis(scene) {
  const scale = () => scene().yScale;
  return { ...axisOf(scale, () => MOST_Y_TICKS), size: (_, labels) => widthFor(labels ?? []) };
}

/** @param {string[]} labels */
function widthFor(labels) {
  const letters = Math.max(FEWEST_LETTERS, ...labels.map((label) => label.length));
  return Y_AXIS_MARGIN + LETTER_WIDTH * letters;
}

/**
 * What both axes have in common. uPlot calls the ticks' positions "splits", and their labels "values".
 * @param {() => Scale} scale
 * @param {(uplot: uPlot) => number} mostTicks
 * @returns {uPlot.Axis}
 */
function axisOf(scale, mostTicks) {
  /** @param {uPlot} uplot */
  const ticks = (uplot) => scale().ticks(mostTicks(uplot));
  return {
    font: FONT,
    stroke: () => colour("quiet"),
    ticks: { show: false },
    gap: 4,
    grid: { stroke: () => colour("rule"), width: 1 },
    splits: (uplot) => ticks(uplot).map(scale().toUnits),
    values: (uplot) => ticks(uplot).map(scale().label),
  };
}
