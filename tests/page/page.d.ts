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
/** What a request or a view may throw. */
type Fault = Error & { fromDaemon?: boolean; status?: number };

// dom.js

type Tag = keyof HTMLElementTagNameMap;
/** A tag and its classes, such as "div.row". */
type Spec = Tag | `${Tag}.${string}`;
type Built<S extends Spec> = HTMLElementTagNameMap[S extends `${infer T extends Tag}.${string}` ? T : S & Tag];
type Child = Node | string | number | Falsy | Child[];
/** A list of tokens, such as `sandbox`, is set from a string. */
type Properties<E> = { [K in keyof E]?: E[K] extends DOMTokenList ? string : E[K] };

type Region<Facts extends unknown[]> = HTMLElement & { show(...facts: Facts): void };
type Lazy = HTMLElement & { want(choice: unknown, version?: unknown): void };
type Disposing = HTMLElement & { dispose?(): void };

// The views

/** `refresh` asks the daemon, and gives true if it should be called again at once. `render` follows the address. */
type View = Disposing & { refresh(): Promise<boolean | void>; render?(): void };
type Compared = { run: Reference; place: number; brief: Brief | Trouble };
type Addresses = { of(file: StoredBlob): Promise<string>; free(): void };
type HeatScale = { ends: Span; strength(value: number, column: number): number };

// Charts

/** `colour` names a variable of the style sheet. */
type Pen = { colour: string; dashed: boolean };
type Source = { run: Reference; name: string; pen: Pen; keys: Key[]; revision: number };
type ChartSource = Source & { last: Key };
type ChartView = { axis: string; window: Span | undefined; ranks: number[]; smooth: number; log: boolean };
type Chart = Lazy & Disposing & { show(sources: ChartSource[], view: ChartView): void };

/** A smoothed line comes right after its faint one. */
type Line = {
  name: string;
  pen: Pen;
  role: "main" | "faint" | "smoothed" | "thin" | "tail";
  points: Point[];
  steps?: number[];
};

interface Drawing extends Pick<ChartView, "axis" | "window" | "log"> {
  lines: Line[];
  band: [x: number, low: number, high: number][];
  faults: [x: number, colour: string][];
  dividers: [x: number, label: string][];
  bars: [from: number, to: number, height: number][];
}

/** Between values and the places that uPlot is given. */
interface Scale {
  range: Span;
  place(value: number): number;
  value(place: number): number;
  ticks(most: number): number[];
  label(value: number): string;
}

type PlotListeners = { onZoom?(span: Span | undefined): void; onPoint?(value: Value | undefined): void };
type Plot = HTMLDivElement & {
  drawing?: Drawing;
  draw(drawing: Drawing): void;
  point(x: number | undefined, isOwn: boolean): void;
  dispose(): void;
};
type Reading = Pick<Line, "name" | "pen" | "role"> & {
  at: number;
  value: Value;
  low?: Value;
  high?: Value;
  step?: number;
  smoothed?: Value;
};
