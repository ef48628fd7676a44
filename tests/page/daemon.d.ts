// Generated from the daemon's structs by `make page-types`.

interface Failure {
  rank: number | null;
  host: string;
  step: number | null;
  message: string;
  exit_code: number;
}

interface Gpu {
  uuid: string;
  index: number;
  name: string;
  faults: Record<string, string>;
}

interface RankView {
  rank: number;
  host: string;
  pid: number;
  state: string;
  step: number | null;
  health: string;
  timers: Record<string, number>;
  gpus: Gpu[];
}

interface Alert {
  kind: string;
  rank: number | null;
  step: number | null;
  message: string;
  active: boolean;
  time: number | null;
  since: number | null;
}

interface StackView {
  ranks: number[];
  place: string;
  frames: [file: string, line: number, function: string][];
}

interface FileView {
  name: string;
  type: string | null;
  rank: number;
  size: number;
  version: number;
  aliases: string[];
  step: number | null;
  sha256: string;
  metadata: Record<string, Json>;
}

interface LeftOut {
  reason: string;
  values: number;
  files: number;
  others: number;
  example: string;
}

interface BackendView {
  state: string;
  pending: number;
  error: string | null;
  url: string | null;
  offline: boolean;
  sent: number;
  thinned: number;
  last_refusal: string | null;
  changes: string[];
  stuck: boolean;
  only_in_journal: LeftOut[];
}

interface AttemptView {
  number: number;
  started: number;
  state: string;
  failure: Failure | null;
  step: number | null;
  config: Record<string, Json>;
  command: Json;
  changes: Record<string, [Json, Json]>;
}

interface CopyView {
  current: boolean;
  final: boolean;
  error: string | null;
  age: number | null;
}

interface RunDetail {
  id: string;
  name: string;
  project: string;
  state: string;
  world_size: number;
  attempts: number;
  user: string;
  started: number;
  job: string | null;
  tags: string[];
  group: string | null;
  step: number | null;
  duration: number | null;
  cause: string | null;
  only_watches: boolean;
  is_superseded: boolean;
  notes: string | null;
  job_type: string | null;
  config: Record<string, Json>;
  summary: Record<string, Json>;
  failure: Failure | null;
  ranks: RankView[];
  alerts: Alert[];
  stacks: StackView[];
  files: FileView[];
  environment: Record<string, Json>;
  dropped: Record<string, number>;
  dropped_keys: Record<string, string[]>;
  backends: Record<string, BackendView>;
  snapshot: boolean;
  attempt_list: AttemptView[];
  partial: string[];
  ignored: Record<string, string>;
  next_step: number;
  copy: CopyView | null;
  system: Record<string, Record<string, number>>;
}

interface Attempt {
  number: number;
  state: string;
  started: number;
  step: number | null;
  cause: string | null;
  details: string;
  changes: [string, string][];
}

interface LogLine {
  rank: number;
  time: number;
  text: string;
  stderr: boolean;
}

interface Why {
  state: string;
  cause: string | null;
  is_hung: boolean;
  rank: number | null;
  host: string | null;
  pid: number | null;
  step: number | null;
  stack: string;
  output: LogLine[];
  memory: string;
  ending: string;
  others: string[];
  ranks: number[];
  gpus: Gpu[];
  stderr: string;
}

interface Key {
  name: string;
  kinds: string[];
  step: number;
  value: Value;
  partial: boolean;
  axis: string | null;
}

interface Overview {
  run: RunDetail;
  config: [string, string][];
  summary: [string, string][];
  attempts: Attempt[];
  why: Why | null;
  keys: Key[];
  revision: number;
  lines: number;
  has_waiting: boolean;
  has_system: boolean;
  has_time: boolean;
  stop_requested: boolean;
}

interface Brief {
  name: string;
  state: string;
  revision: number;
  keys: Key[];
  config: Record<string, string>;
}

interface StoredBlob {
  sha256: string;
  size: number;
  name: string;
}

interface OriginalValue {
  json: string;
  files: StoredBlob[];
}

interface Media {
  kind: "audio" | "histogram" | "html" | "image" | "table" | "text" | "video";
  files: StoredBlob[];
  text: string | null;
  caption: string | null;
  rank: number;
  original: OriginalValue | null;
}

interface Gallery {
  count: number;
  index: number;
  step: number | null;
  items: Media[];
}

interface ConsolePage {
  lines: [number: number, rank: number, attempt: number, time: number, text: string, stderr: boolean][];
  before: number | null;
  newest: number;
}

interface TableRow {
  user: string;
  id: string;
  name: string;
  state: string;
  trouble: string[];
  tags: string[];
  cells: [string, string][];
}

interface TableGroup {
  value: string | null;
  count: number;
  rows: TableRow[];
}

interface RunsTable {
  total: number;
  matched: number;
  menus: Record<string, string[]>;
  columns: string[];
  groups: TableGroup[];
  more: number;
  unread: number;
}

interface Curve {
  rows: Point[];
  reduce: string;
  steps: number[] | null;
  smoothed: Point[];
  ranks: Partial<Record<number, Point[]>>;
  superseded: Point[][];
  attempts: [number, number][];
}

interface Heat {
  edges: number[];
  hosts: [string, HeatRank[]][];
  is_cut: boolean;
}

interface MachineChart {
  title: string;
  lines: [string, [number, number][]][];
  left_out: number;
}

interface Machines {
  axis: string;
  charts: MachineChart[];
  is_thinned: boolean;
}

interface HostShare {
  share: number;
  gpu_hours: number;
  seconds: Record<string, number>;
  failures: number;
  slowness: number;
}

interface TimeReport {
  running_time: number;
  ended: number;
  seconds: Record<string, number>;
  rank_hours: number;
  gpu_hours: number;
  hosts: Record<string, HostShare>;
  verdict: string;
  is_measured: boolean;
}
