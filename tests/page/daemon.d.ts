// The daemon's JSON, as far as the page reads it. Each type has the name of its struct, and changes with it.

type Json = null | boolean | number | string | Json[] | JsonObject;
type JsonObject = { [key: string]: Json };

// client/ranklog/_contract/views.py

interface RunInfo {
  id: string;
  name: string;
  project: string;
  state: string;
  world_size: number;
  attempts: number;
  user: string;
  started: number;
  tags: string[];
  step: number | null;
  duration: number | null;
}

interface RunDetail extends RunInfo {
  notes: string | null;
  snapshot: boolean;
  failure: Failure | null;
  ranks: RankView[];
  alerts: Alert[];
  stacks: StackView[];
  files: FileView[];
  dropped: Record<string, number>;
  backends: Record<string, BackendView>;
  partial: string[];
}

interface Failure {
  message: string;
}

interface Why {
  cause: string | null;
  rank: number | null;
  host: string | null;
  pid: number | null;
  stack: string;
  output: { text: string }[];
  memory: string;
  ending: string;
}

interface Alert {
  kind: string;
  message: string;
  active: boolean;
}

interface RankView {
  rank: number;
  host: string;
  pid: number;
  state: string;
  step: number | null;
  health: string;
  timers: Record<string, number>;
}

interface StackView {
  ranks: number[];
  place: string;
  frames: [file: string, line: number, name: string][];
}

/** Only an older daemon leaves out the version and the hash, and a daemon serves its own page. */
interface FileView {
  name: string;
  type: string | null;
  rank: number;
  size: number;
  version: number;
  aliases: string[];
  step: number | null;
  sha256: string;
  metadata: Record<string, string>;
}

interface LeftOut {
  reason: string;
  values: number;
  files: number;
  others: number;
}

interface BackendView {
  state: string;
  pending: number;
  error: string | null;
  url: string | null;
  offline: boolean;
  thinned: number;
  last_refusal: string | null;
  /** An older daemon that holds the run on another machine gives none. */
  only_in_journal?: LeftOut[];
}

// client/ranklog/_contract/records.py

/** The struct is `Blob`, a name that the browser has taken. */
interface StoredBlob {
  sha256: string;
  name: string;
  size: number;
}

type Media = { files: StoredBlob[]; caption: string | null; rank: number } & (
  { kind: "text" | "histogram"; text: string } | { kind: "image" | "audio" | "video" | "html" | "table"; text: null }
);

/** The content of a table's file. A cell that has `_image` stands for that one of the item's files. */
type LoggedTable = { columns: Json[]; data: Cell[][] };
type Cell = (NonNullable<Json> & { _image?: number }) | null;

// sidecar/ranklog_sidecar/read/curves.py and heat.py

/** NaN and the infinities come as strings, and NaN also as null. */
type Value = number | string | null;
/** Only a reduced row has the lowest and the highest of the ranks' values. */
type Point = [x: number, value: Value, lowest?: Value, highest?: Value];

interface Curve {
  rows: Point[];
  reduce: string;
  steps: number[] | null;
  /** An older daemon that holds the run on another machine gives none. */
  smoothed?: Point[];
  /** Only those that were asked for. */
  ranks: Partial<Record<number, Point[]>>;
  tails: Point[][];
  attempts: [number: number, x: number][];
}

/** Here null is no value. */
type HeatRank = [rank: number, cells: Value[]];

interface Heat {
  edges: number[];
  hosts: [name: string, ranks: HeatRank[]][];
  is_cut: boolean;
}

// sidecar/ranklog_sidecar/serve/web/views.py

interface Key {
  name: string;
  kinds: ("number" | "text" | "media")[];
  step: number;
  value: Value;
  partial: boolean;
  axis: string | null;
}

interface Attempt {
  number: number;
  state: string;
  started: number;
  step: number | null;
  cause: string | null;
  details: string;
  changes: Entry[];
}

interface Overview {
  run: RunDetail;
  config: Entry[];
  summary: Entry[];
  attempts: Attempt[];
  why: Why | null;
  keys: Key[];
  revision: number;
  lines: number;
  has_waiting: boolean;
  stop_requested: boolean;
}

interface Brief {
  name: string;
  state: string;
  revision: number;
  keys: Key[];
  config: Record<string, string>;
}

interface Gallery {
  count: number;
  index: number;
  step: number | null;
  items: Media[];
}

interface ConsolePage {
  lines: [rank: number, text: string, stderr: boolean][];
  before: number | null;
}

// sidecar/ranklog_sidecar/serve/web/table.py

type TableQuery = Record<"search" | "state" | "project" | "owner" | "sort" | "group", string> &
  Record<"where" | "column", string[]> & { most: number; offset: number };

interface TableRow {
  user: string;
  id: string;
  name: string;
  state: string;
  trouble: string[];
  tags: string[];
  cells: [shown: string, exactly: string][];
}

/** The structs are `Group` and `Table`. */
interface TableGroup {
  value: string | null;
  count: number;
  rows: TableRow[];
}

interface RunsTable {
  total: number;
  matched: number;
  menus: Record<"state" | "project" | "owner", string[]>;
  columns: string[];
  groups: TableGroup[];
  more: number;
  unread: number;
}

// The routes, in sidecar/ranklog_sidecar/serve/web/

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
  console: { query: OfRun & { rank?: number; search: string; before?: number }; reply: ConsolePage };
  files: { query: OfRun & { index: number }; reply: StoredBlob[] };
}

interface Changes {
  edit: { query: OfRun; reply: object };
  stop: { query: OfRun; reply: object };
  remove: { query: OfRun; reply: object };
  share: { query: { project: string; shared: boolean }; reply: string[] };
  ticket: { query: OfRun & { sha256: string; name: string }; reply: string };
}

type Labels = { name?: string; tags?: string[]; notes?: string };
type SignedIn = { session: string };
type Refusal = { detail?: string };
