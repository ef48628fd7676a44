// A plot shows a drawing, and lets the viewer move a cursor over it and zoom. All plots that have the same x axis
// share one cursor. Every x in this file is a data value, such as a step: frame.js deals with uPlot and with pixels.

import { movedCursor, readingsAt } from "./cursor.js";
import { h } from "./dom.js";
import { Frame } from "./frame.js";
import { readoutBox, placeReadout } from "./readout.js";
import { continuesBeyondZoom, roundedOutward, scaledAround } from "./zoom.js";

const KEYBOARD_HELP = "Arrows move the cursor, + and - zoom, and 0 zooms out.";
const POINTS_WITH_SHIFT = 20;
const ZOOM_FACTOR = 2;

/** @type {Set<Plot>} Those that have been drawn, and are not yet disposed of. */
const plots = new Set();

export class Plot {
  #listeners;
  #readout = readoutBox();
  /** @type {Frame | undefined} The first `draw` makes it. */
  #frame;
  /** @type {number | undefined} */
  #cursorX;
  /** Only the plot in which the viewer moves the shared cursor shows a readout. */
  #leadsCursor = false;

  /**
   * @param {string} name
   * @param {PlotListeners} listeners
   */
  constructor(name, listeners = {}) {
    this.#listeners = listeners;
    const ariaLabel = `Chart of ${name}. ${KEYBOARD_HELP}`;
    this.element = h("div.plot", { tabIndex: 0, role: "group", ariaLabel }, this.#readout);
    this.element.onkeydown = (event) => this.#onKey(event);
    this.element.onblur = () => this.#shareCursor(undefined);
  }

  /** @param {Drawing} drawing */
  draw(drawing) {
    Object.assign(this.element, { drawing }); // Tests and benchmarks read it there, since a canvas tells them little.
    if (this.#frame) {
      this.#frame.draw(drawing);
    } else {
      this.#frame = this.#makeFrame(drawing);
      plots.add(this);
    }
    // uPlot takes up the new scales only after this function has returned.
    if (this.#cursorX !== undefined) requestAnimationFrame(() => this.#restoreCursor());
  }

  redraw() {
    if (this.#frame) this.draw(this.#frame.drawing);
  }

  dispose() {
    plots.delete(this);
    this.#frame?.dispose();
  }

  /** @param {Drawing} drawing */
  #makeFrame(drawing) {
    return new Frame(this.element, drawing, {
      canSelect: this.#listeners.onZoom !== undefined,
      onPointer: (x) => this.#shareCursor(x),
      onSelect: (span) => this.#zoomTo(span),
      onDoubleClick: () => this.#resetZoom(),
    });
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const frame = this.#frame;
    if (!frame || event.ctrlKey || event.metaKey || event.altKey) return;
    frame.forgetPointer();
    const stride = event.shiftKey ? POINTS_WITH_SHIFT : 1;
    /** @type {Record<string, (() => void) | undefined>} */
    const actions = {
      ArrowLeft: () => this.#moveCursor(frame, -stride),
      ArrowRight: () => this.#moveCursor(frame, stride),
      Home: () => this.#moveCursor(frame, -Infinity),
      End: () => this.#moveCursor(frame, Infinity),
      Escape: () => this.#shareCursor(undefined),
      "+": () => this.#zoomIn(frame),
      "-": () => this.#zoomOut(frame),
      0: () => this.#resetZoom(),
    };
    const action = actions[event.key];
    if (!action) return;
    event.preventDefault();
    action();
  }

  /**
   * @param {Frame} frame
   * @param {number} points how many to pass, to the left if it is negative
   */
  #moveCursor(frame, points) {
    this.#shareCursor(movedCursor(frame.drawing, frame.visibleSpan, this.#cursorX, points));
  }

  /**
   * Moves the cursor of every plot that has this one's axis, this one included.
   * @param {number | undefined} x undefined hides the cursor
   */
  #shareCursor(x) {
    const axis = this.#frame?.drawing.axis;
    for (const plot of plots) {
      if (plot.#frame?.drawing.axis === axis) plot.#showCursor(x, plot === this);
    }
  }

  /**
   * @param {number | undefined} x
   * @param {boolean} leadsCursor
   */
  #showCursor(x, leadsCursor) {
    const frame = this.#frame;
    if (!frame) return;
    this.#cursorX = x;
    this.#leadsCursor = leadsCursor;
    frame.showCursorLine(x);

    const readings = x === undefined ? [] : readingsAt(frame.drawing, frame.visibleSpan, x);
    this.#readout.show(leadsCursor ? readings : [], frame.drawing.axis);
    const isCursorOnTheRight = x !== undefined && frame.isInRightHalf(x);
    placeReadout(this.#readout, this.element, isCursorOnTheRight);

    // The run's own line, unsmoothed, and not one rank's.
    const runReading = readings.find(({ role }) => role === "main" || role === "raw");
    this.#listeners.onCursor?.(runReading?.value);
  }

  /** After a new drawing, the cursor stays under a pointer that rests on the plot. With none, it stays at its x. */
  #restoreCursor() {
    const pointerX = this.#frame?.pointerX;
    if (pointerX === undefined) this.#showCursor(this.#cursorX, this.#leadsCursor);
    else this.#shareCursor(pointerX);
  }

  /** @param {Frame} frame */
  #zoomIn(frame) {
    this.#zoomTo(scaledAround(frame.visibleSpan, 1 / ZOOM_FACTOR, this.#cursorX));
  }

  /**
   * Widens the zoom, or ends it if every line is in sight already.
   * @param {Frame} frame
   */
  #zoomOut(frame) {
    if (continuesBeyondZoom(frame.drawing)) this.#zoomTo(scaledAround(frame.visibleSpan, ZOOM_FACTOR, this.#cursorX));
    else this.#resetZoom();
  }

  /**
   * A plot does not zoom itself. It tells its owner, who comes back with a new drawing.
   * @param {Span} span
   */
  #zoomTo(span) {
    const isWholeNumbers = this.#frame?.drawing.axis === "step";
    const [first, last] = roundedOutward(span, isWholeNumbers);
    if (first < last) this.#listeners.onZoom?.([first, last]);
  }

  #resetZoom() {
    this.#listeners.onZoom?.(undefined);
  }
}

/** @param {HTMLElement} container */
export function disposePlotsIn(container) {
  for (const plot of plots) {
    if (container.contains(plot.element)) plot.dispose();
  }
}

// A canvas does not follow the style sheet by itself.
matchMedia("(prefers-color-scheme: dark)").addEventListener("change", () => {
  for (const plot of plots) plot.redraw();
});
