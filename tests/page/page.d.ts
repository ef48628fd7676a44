// The page's own types. They are global, so that a one-line comment in a script can name them.

type Falsy = false | 0 | "" | null | undefined;

interface Array<T> {
  /** TypeScript's own declaration does not know that this leaves out what is falsy. */
  filter(predicate: BooleanConstructor): Exclude<T, Falsy>[];
}

// api.js

type Query = Record<string, string | number | number[] | null | undefined>;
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
type Lazy = HTMLElement & { want(...version: unknown[]): void };
type Disposing = HTMLElement & { dispose?(): void };

// The views and their parts

type View = HTMLDivElement & Disposing & { refresh(): Promise<void> };
type Chart = Lazy & Disposing & { show(last: Key, revision: number, ranks: number[], logScale: boolean): void };
type Gallery = Lazy & Disposing & { show(last: Key, revision: number): void };
type RankGrid = Region<[views: RankView[], size: number]> & { chosen(): number[] };
/** A histogram can be drawn only once it is on the page. */
type Drawable = HTMLElement & { draw?(): void };
type Link = (file: StoredBlob) => Promise<string>;
type Heading = Pick<RunDetail, Exclude<keyof RunInfo, "user"> | "tags" | "notes" | "dropped">;
type Entry = [key: string, value: string];
