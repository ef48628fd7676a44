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
}

interface RunDetail extends RunInfo {
  notes: string | null;
  config: JsonObject;
  summary: JsonObject;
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
  metadata: JsonObject;
}

interface BackendView {
  state: string;
  pending: number;
  error: string | null;
  url: string | null;
  offline: boolean;
  thinned: number;
  last_refusal: string | null;
}

// client/ranklog/_contract/records.py

/** The struct is `Blob`, a name that the browser has taken. */
interface StoredBlob {
  sha256: string;
  name: string;
}

type Media = { files: StoredBlob[]; caption: string | null; rank: number } & (
  | { kind: "text" | "histogram"; text: string }
  | { kind: "image" | "audio" | "video" | "html" | "table"; text: null }
);

/** The content of a table's file. A cell that has `_image` stands for that one of the item's files. */
type Table = { columns: Json[]; data: Cell[][] };
type Cell = (NonNullable<Json> & { _image?: number }) | null;

// sidecar/ranklog_sidecar/read/curves.py

/** NaN and the infinities come as strings. */
type Point = [step: number, value: number | string | null];
type ChartRow = [...Point, lowest: Point[1], highest: Point[1]];

interface Curve {
  rows: ChartRow[];
  /** Only those that were asked for. */
  ranks: Partial<Record<number, Point[]>>;
  reduce: string;
}

// sidecar/ranklog_sidecar/serve/web/views.py

interface Listed {
  run: RunInfo;
  labels: string[];
  trouble: string[];
}

interface Key {
  name: string;
  kind: "number" | "text" | "media";
  step: number;
  value: number | string | null;
  partial: boolean;
}

interface Overview {
  run: RunDetail;
  headline: string | null;
  keys: Key[];
  revision: number;
}

// sidecar/ranklog_sidecar/serve/web/routes.py

type Place = { user: string | null; id: string | null };
type Steps = { first?: number; last?: number };

interface Routes {
  runs: { query: undefined; reply: Listed[] };
  run: { query: Place; reply: Overview };
  curve: { query: Place & Steps & { key: string; rank?: number[] }; reply: Curve };
  media: { query: Place & { key: string; step?: number }; reply: [step: number, items: Media[]] | null };
}

type SignedIn = { session: string };
type Refusal = { detail?: Json };
