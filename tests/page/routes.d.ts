// The daemon's routes, and what they send that is no struct. The structs are in daemon.d.ts.

type Json = null | boolean | number | string | Json[] | JsonObject;
type JsonObject = { [key: string]: Json };

/** The content of a table's file. A cell that has `_image` stands for that one of the item's files. */
type LoggedTable = { columns: Json[]; data: Cell[][] };
type Cell = (NonNullable<Json> & { _image?: number }) | null;

/** NaN and the infinities come as strings, and NaN also as null. */
type Value = number | string | null;
/** Only a reduced row has the lowest and the highest of the ranks' values. */
type Point = [x: number, value: Value, lowest?: Value, highest?: Value];

/** Here null is no value. */
type HeatRank = [rank: number, cells: Value[]];

type TableQuery = Record<"search" | "state" | "project" | "owner" | "sort" | "group", string> &
  Record<"where" | "column", string[]> & { most: number; offset: number };

/** USER/ID. */
type Reference = string;
type OfRun = { run: Reference };
type Within = { first?: number; last?: number };
/** Stands for one run's answer among several. */
type Trouble = { error: string };

interface Me {
  user: string;
  admin: boolean;
  /** The home's owner: the name of its runs' user, and what to call it. */
  local: [user: string, name: string];
  host: string;
  /** Null where there is nobody to share with. */
  shares: string[] | null;
}

interface Reads {
  me: { query: undefined; reply: Me };
  runs: { query: TableQuery; reply: RunsTable };
  columns: { query: TableQuery; reply: [name: string, differs: boolean][] };
  run: { query: OfRun; reply: Overview };
  briefs: { query: { run: Reference[] }; reply: (Brief | Trouble)[] };
  curves: {
    query: Within & { run: Reference[]; key: string; axis: string; rank: number[]; smoothing: number; alone: boolean };
    reply: (Curve | Trouble)[];
  };
  heat: { query: OfRun & Within & { key?: string }; reply: Heat };
  media: { query: OfRun & { key: string; index?: number }; reply: Gallery };
  console: { query: OfRun & { rank?: number; search: string; before?: number; after?: number }; reply: ConsolePage };
  machines: { query: OfRun & Within & { axis: string }; reply: Machines };
  report: { query: OfRun; reply: TimeReport };
  files: { query: OfRun & { index: number }; reply: StoredBlob[] };
}

interface Changes {
  edit: { query: OfRun; reply: object };
  stop: { query: OfRun; reply: object };
  remove: { query: OfRun; reply: object };
  share: { query: { project: string; shared: boolean }; reply: string[] };
  archive: { query: OfRun & { index: number }; reply: string };
  ticket: { query: OfRun & { sha256: string; name: string }; reply: string };
}

type Labels = { name?: string; tags?: string[]; notes?: string };
type SignedIn = { session: string };
type Refusal = { detail?: string };
