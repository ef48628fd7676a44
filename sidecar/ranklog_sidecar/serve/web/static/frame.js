// A plot's frame: the uPlot that has its axes, its grid, its cursor's line and the selection that a drag makes.
// A frame takes and gives data values. It keeps uPlot's units and pixels to itself; scale.js explains all three.
// uPlot is given only placeholder data, and draws no lines. paint.js draws them, when uPlot calls its draw hook.

import { HEIGHT, placeholderData, uplotOptions } from "./frame-options.js";
import { sceneOf } from "./scale.js";

/** uPlot hides a cursor that is left of the plot. */
const HIDDEN_CURSOR_PIXEL = -10;

export class Frame {
  #scene;
  #uplot;
  #resizing;
  /** @type {number | undefined} From the left edge, while a mouse or a finger leads the cursor. */
  #pointerPixel;

  /**
   * @param {HTMLElement} container
   * @param {Drawing} drawing
   * @param {FrameListeners} listeners
   */
  constructor(container, drawing, { canSelect, onPointer, onSelect, onDoubleClick }) {
    this.#scene = sceneOf(drawing);
    const options = uplotOptions({
      width: container.clientWidth,
      scene: () => this.#scene,
      canSelect,
      onDragEnd: () => this.#takeSelection(onSelect),
      onDoubleClick,
    });
    this.#uplot = new uPlot(options, placeholderData(), container);
    this.#followPointer(onPointer);
    this.#resizing = new ResizeObserver(() => {
      const width = container.clientWidth;
      if (width) this.#uplot.setSize({ width, height: HEIGHT });
    });
    this.#resizing.observe(container);
    this.#repaint();
  }

  /** @param {Drawing} drawing */
  draw(drawing) {
    this.#scene = sceneOf(drawing);
    this.#uplot.setData(placeholderData()); // This makes uPlot ask for the scales' ranges again.
    this.#repaint();
  }

  dispose() {
    this.#resizing.disconnect();
    this.#uplot.destroy();
  }

  get drawing() {
    return this.#scene.drawing;
  }

  /** @returns {Span} the x at the left edge, and at the right one */
  get visibleSpan() {
    const { unitRange, toValue } = this.#scene.xScale;
    return [toValue(unitRange[0]), toValue(unitRange[1])];
  }

  /** The x that is under the pointer now. It changes with the drawing, even while the pointer rests. */
  get pointerX() {
    return this.#pointerPixel === undefined ? undefined : this.#xAt(this.#pointerPixel);
  }

  forgetPointer() {
    this.#pointerPixel = undefined;
  }

  /** @param {number | undefined} x the line is hidden if this is undefined or out of sight */
  showCursorLine(x) {
    const pixel = x === undefined ? HIDDEN_CURSOR_PIXEL : this.#pixelOf(x);
    const isPastTheEnd = pixel > this.#uplot.over.clientWidth + 1; // The width is rounded to a whole pixel.
    const fireHooks = false;
    this.#uplot.setCursor({ left: isPastTheEnd ? HIDDEN_CURSOR_PIXEL : pixel, top: 0 }, fireHooks);
  }

  /** @param {number} x */
  isInRightHalf(x) {
    return this.#pixelOf(x) > this.#uplot.over.clientWidth / 2;
  }

  /** @param {number} pixel */
  #xAt(pixel) {
    const units = this.#uplot.posToVal(pixel, "x");
    return this.#scene.xScale.toValue(units);
  }

  /** @param {number} x */
  #pixelOf(x) {
    const units = this.#scene.xScale.toUnits(x);
    return this.#uplot.valToPos(units, "x");
  }

  #repaint() {
    const rebuildPaths = false; // uPlot has no lines of its own to rebuild.
    const measureAxes = true; // New labels may need more room, or less.
    this.#uplot.redraw(rebuildPaths, measureAxes);
  }

  /** @param {FrameListeners["onPointer"]} onPointer */
  #followPointer(onPointer) {
    const area = this.#uplot.over;
    /** @param {PointerEvent} event */
    const follow = (event) => {
      this.#pointerPixel = event.clientX - area.getBoundingClientRect().left;
      onPointer(this.pointerX);
    };
    area.onpointermove = follow;
    area.onpointerdown = follow;
    area.onpointerleave = (event) => {
      if (event.pointerType !== "mouse") return; // A finger must lift before its readout can be read.
      this.forgetPointer();
      onPointer(undefined);
    };
  }

  /**
   * Reports the stretch that was dragged over, and clears its highlight.
   * @param {FrameListeners["onSelect"]} onSelect
   */
  #takeSelection(onSelect) {
    const { left, width } = this.#uplot.select;
    const fireHooks = false;
    this.#uplot.setSelect({ left: 0, top: 0, width: 0, height: 0 }, fireHooks);
    if (width > 0) onSelect([this.#xAt(left), this.#xAt(left + width)]);
  }
}
