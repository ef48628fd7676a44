// The page's own types. They are global, so that a one-line comment in a script can name them.

/// <reference types="uplot" />

type Falsy = false | 0 | "" | null | undefined;

interface Array<T> {
  /** TypeScript's own declaration does not know that this leaves out what is falsy. */
  filter(predicate: BooleanConstructor): Exclude<T, Falsy>[];
}

type Entry = [key: string, value: string];
type Span = [first: number, last: number];

// address.js

type Setting =
  | "code"
  | "view"
  | "user"
  | "id"
  | "run"
  | "search"
  | "state"
  | "project"
  | "owner"
  | "where"
  | "sort"
  | "group"
  | "column"
  | "rows"
  | "keys"
  | "axis"
  | "zoom"
  | "smooth"
  | "log"
  | "each"
  | "rank"
  | "heat"
  | "plain"
  | "console"
  | "find";
type Settings = Partial<Record<Setting, string | number | (string | number)[]>>;

// api.js

type Query = Record<string, string | number | boolean | (string | number)[] | null | undefined>;
type RequestOptions = { query?: Query; method?: string; body?: object; secret?: string | null; patience?: number };
type Change = <R extends keyof Changes>(
  route: R,
  query: Changes[R]["query"],
  body?: Labels,
) => Promise<Changes[R]["reply"]>;

// dom.js

type Tag = keyof HTMLElementTagNameMap;
/** A tag and its classes, such as "div.row". */
type Spec = Tag | `${Tag}.${string}`;
type Built<S extends Spec> = HTMLElementTagNameMap[S extends `${infer T extends Tag}.${string}` ? T : S & Tag];
type Child = Node | string | number | Falsy | Child[];
/** A list of tokens, such as `sandbox`, is set from a string. */
type Properties<E> = { [K in keyof E]?: E[K] extends DOMTokenList ? string : E[K] };

type Region<Facts extends unknown[]> = HTMLElement & { show(...facts: Facts): void };
type Disposing = HTMLElement & { dispose?(): void };

// lazily.js

type Lazy = HTMLElement & { updateFor(wanted: { choice: unknown; dataVersion?: unknown }): void };

// The views

/** `refresh` asks the daemon, and gives true if it should be called again at once. `render` follows the address. */
type View = Disposing & { refresh(): Promise<boolean | void>; render?(): void };
type Compared = { run: Reference; place: number; brief: Brief | Trouble };
type Addresses = { of(file: StoredBlob): Promise<string>; free(): void };
type ScrollPosition = { page: number; tableTop: number; tableLeft: number };
/** `ends` are the values that get the full colours. A strength of 1 is the full colour, and below 0 is the other one. */
type HeatScale = { ends: Span; strength(value: number, column: number): number };
/** How a heat map writes a column's x, and a cell's value. */
type HeatWords = { x(x: number): string; value(value: number): string };
type HeatStyle = { isPlain: boolean; scale: HeatScale; words: HeatWords; rankHeight: number; colours: HeatColours };
type HeatColours = { above: string; below: string; notFinite: string };

// Charts

/** `colour` names a variable of the style sheet. */
type Pen = { colour: string; dashed: boolean };
/** A run whose keys are charted. */
type Source = { run: Reference; name: string; pen: Pen; keys: Key[]; revision: number };
/** `keyInfo` tells of the chart's key in that run, with its newest value. */
type ChartSource = Source & { keyInfo: Key };
type RunCurve = { source: ChartSource; curve: Curve };
type Chart = Lazy & Disposing & { show(sources: ChartSource[], view: ChartView): void };

/** What the viewer has chosen to see. */
interface ChartView {
  /** "step", "time", or "key:" and a key's name. */
  axis: string;
  /** The stretch of the x axis that is zoomed to. */
  window: Span | undefined;
  /** Those that get a line of their own. */
  ranks: number[];
  /** The weight of the smoothing, which is 0 for none. */
  smooth: number;
  log: boolean;
}

interface Line {
  name: string;
  pen: Pen;
  /**
   * - main: a run's values.
   * - raw: the same while smoothing is on, drawn faintly. Its smoothed line comes right after it.
   * - smoothed: the average that is drawn over a raw line.
   * - rank: one rank's own values.
   * - superseded: what an earlier attempt logged beyond the step from which the run was resumed.
   */
  role: "main" | "raw" | "smoothed" | "rank" | "superseded";
  /** In the order of their xs. */
  points: Point[];
  /** Each point's step, where the x axis is something else. */
  steps?: number[];
}

/** All that a plot shows, in data values. */
interface Drawing extends Pick<ChartView, "axis" | "window" | "log"> {
  lines: Line[];
  /** From the lowest rank's value to the highest one's. */
  band: [x: number, low: number, high: number][];
  /** Where a value is NaN or an infinity. */
  faults: [x: number, colour: string][];
  /** Where an attempt begins. */
  dividers: [x: number, label: string][];
  /** A histogram's. */
  bars: [from: number, to: number, height: number][];
}

/** One axis. It converts between data values and the units that uPlot is given, which scale.js explains. */
interface Scale {
  unitRange: Span;
  toUnits(value: number): number;
  toValue(units: number): number;
  /** In data values. */
  ticks(most: number): number[];
  label(value: number): string;
}

/** A drawing, with the scales that fit it. */
type Scene = { drawing: Drawing; xScale: Scale; yScale: Scale };
/** An x, and the ys that something has there. */
type PlotColumn = [x: number, ...ys: Value[]];
type Stroke = { width: number; alpha: number };

/** What paint.js draws on. Its pixels are the canvas's own, of which `ratio` make one CSS pixel. */
interface Surface {
  context: CanvasRenderingContext2D;
  /** The part within the axes. */
  area: uPlot.BBox;
  ratio: number;
  pixelX(x: number): number;
  pixelY(y: number): number;
}

interface PlotListeners {
  /** It gets undefined when the viewer ends the zoom. */
  onZoom?(span: Span | undefined): void;
  /** It gets the first run's value at the cursor, or undefined if there is none. */
  onCursor?(value: Value | undefined): void;
}

interface FrameListeners {
  canSelect: boolean;
  /** It gets undefined when the mouse leaves. */
  onPointer(x: number | undefined): void;
  onSelect(span: Span): void;
  onDoubleClick(): void;
}

/** A line's point that is nearest to the cursor. `at` is its x, and `low` and `high` are the ranks' extremes. */
type Reading = Pick<Line, "name" | "pen" | "role"> & {
  at: number;
  value: Value;
  low?: Value;
  high?: Value;
  step?: number;
  smoothed?: Value;
};
