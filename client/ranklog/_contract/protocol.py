"""What clients and the daemon say to each other, the same over ZeroMQ and HTTP.

A message is `RL`, one version byte, then MessagePack. Structs travel as maps and unknown fields are
ignored, so a field with a default can be added without a new version. Spool headers and journals
store these structs too: never rename or remove a field.
"""

from typing import Annotated, Literal, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

from .._base.errors import RefusedError
from .fields import MOST_RANKS, BackendName, Count, Key, Rank, RunId, Seconds, Sha256, ShortText, WriterId
from .privacy import Privacy
from .queries import PageQuery, Query
from .vitals import Gpus, Laps, Memory, Pulse, Stack

VERSION = 2
_MAGIC = b"RL"
_PREFIX = _MAGIC + bytes([VERSION])

DEFAULT_PROJECT = "uncategorized"
NOTIFY = "notify"
"""The name under which notifications have a key and a state of delivery. No backend has it."""

MOST_DROPPED_KEYS = 3
_SomeKeys = Annotated[tuple[ShortText, ...], Meta(max_length=MOST_DROPPED_KEYS)]

Role = Literal["rank", "helper", "guest"]


class Destination(Struct, frozen=True, omit_defaults=True):
    """Where one backend sends a run. The key travels apart."""

    offline: bool = False
    url: ShortText | None = None
    owner: ShortText | None = None
    """The account or team there, such as an entity or a workspace."""
    project: ShortText | None = None
    id: RunId | None = None
    """The run's id there. `ranklog sync` sets it when it chooses the place, which a resume then leaves alone."""
    project_id: ShortText | None = None
    """The backend's own id for a project that exists there. `project` beats it."""
    continues: ShortText | None = None
    """The backend's own id for a run that exists there, and that this one goes into."""
    directory: ShortText | None = None
    """The job's working directory, where the `url` is relative or has a default there. Never used for an account."""


class RunSpec(Struct, frozen=True, omit_defaults=True):
    """What `init()` chose: a run's names, labels and backends."""

    id: RunId
    name: ShortText
    project: ShortText
    named: bool = False
    """The user chose the name, so it replaces an earlier attempt's, and the one that a backend has."""
    tags: Annotated[tuple[ShortText, ...], Meta(max_length=1024)] = ()
    group: ShortText | None = None
    notes: Annotated[str, Meta(max_length=16_384)] | None = None
    job_type: ShortText | None = None
    destinations: dict[BackendName, Destination] = field(default={}, name="backends")
    """All that the daemon delivers to: the backends, and NOTIFY."""
    grace: Seconds | None = None
    silent_after: Seconds | None = None
    keyless: dict[BackendName, Destination] = {}
    """The job named no backend and has no key for these. Each is used if its account has one."""
    job: ShortText | None = None
    """Names the `ranklog run` that watches the newest attempt."""
    stalled_after: Seconds | None = None
    off: tuple[BackendName, ...] = ()
    """The job has switched these off, so one that an earlier attempt used goes offline."""
    account: ShortText | None = None
    """Set by a lab's daemon, so that a snapshot of the run goes on as the same run at its backends."""
    offline: bool = False
    """ranklog's own switch is set, which goes for backends that the job has not installed too."""
    written_for: ShortText | None = None
    """The tracker whose calls were intercepted. A backend of that name shows the run as its own SDK would."""
    whole_rows: bool = False
    """A step is one row for all keys, and rank 0's calls count the steps. Backends get rows whole and in order."""
    sweep: ShortText | None = None
    publish: bool = False
    """The daemon keeps a copy in its own shared home, for the user's other machines."""
    privacy: dict[BackendName, Privacy] = {}
    """What this process keeps from each vendor. Exporters read it from every writer's hello."""
    has_engines_group: bool = False
    """The script gave no group, and it has the one of its Slurm job or Ray search."""
    options: Annotated[dict[ShortText, Annotated[str, Meta(max_length=4096)]], Meta(max_length=64)] = {}
    """How the script opened the tracker that it was `written_for`, where only that one's backend understands it."""
    only_watches: bool = False
    """`ranklog run` has opened it for ranks that have no run yet."""

    @property
    def backends(self) -> dict[BackendName, Destination]:
        """Those that get a copy of the run."""
        return {name: to for name, to in self.destinations.items() if name != NOTIFY}


class SlurmJob(NamedTuple):
    """One start of a Slurm job."""

    id: Count
    requeues: Count


class Hello(Struct, frozen=True, omit_defaults=True):
    """One writer: one process's part in one run."""

    writer: WriterId
    run: RunSpec
    role: Role
    rank: Rank
    host: ShortText
    pid: Count
    started: Seconds
    launcher: ShortText = "script"
    parent: WriterId | None = None
    """The writer that made the handle and then started this rank."""
    node: ShortText = ""
    generation: ShortText = ""
    """Ranks of one node that differ in this were not started together."""
    may_restart: bool = False
    slurm: SlurmJob | None = None
    by_token: bool = False
    """Set by the daemon: it came with a job's token, so it has no say in where the run goes."""


class Ending(Struct, frozen=True, omit_defaults=True):
    """How a writer ended."""

    kind: Literal["finished", "failed", "vanished"]
    time: Seconds
    exit_code: Annotated[int, Meta(ge=-(2**31), lt=2**31)] = 0
    message: Annotated[str, Meta(max_length=32_768)] = ""
    at_exit: bool = False
    """The process's exit ended the run, with no call of finish()."""
    blames: Rank | None = None
    """The child whose failure a spawning parent passes on, or the rank for whose hang the job was ended."""
    estimated: bool = False
    """Nobody saw it die: `time` is its last sign of life."""
    imposed: bool = False
    """The scheduler, or `ranklog run`, ended the whole job, and `message` says why."""
    stderr: Annotated[str, Meta(max_length=16_384)] = ""
    """Of a process that has vanished: the last that it wrote to descriptor 2."""


class Status(Struct, frozen=True, omit_defaults=True):
    """What a writer says of itself with every batch."""

    world_size: Annotated[int, Meta(ge=1, le=MOST_RANKS)] | None = None
    dropped: Annotated[dict[ShortText, Count], Meta(max_length=64)] = {}
    ending: Ending | None = None
    rank0_only: bool = False
    """The framework logs on rank 0 alone, so nothing waits for the others."""
    serials: Count | None = None
    records: Count = 0
    """The serial numbers given out so far, and how many of their records reached the spool."""
    quiet: bool = False
    """The rank has joined only to be watched, so no cell waits for it."""
    next_step: Count | None = None
    """In a run of whole rows, it has committed all of its rows before this one."""
    memory: Memory | None = None
    stage: Count | None = None
    """The last stage of a pipeline that the rank holds."""
    gpus: Gpus = ()
    is_superseded: bool = False
    """In a run that only watches: the launch has opened a run of its own, which takes this one's place."""
    dropped_keys: Annotated[dict[ShortText, _SomeKeys], Meta(max_length=64)] = {}
    """The first that were dropped for each reason."""


class Batch(Struct, tag="batch", omit_defaults=True):
    """A stretch of one spool, as it lies on disk. With no data it is a heartbeat."""

    run: RunId
    writer: WriterId
    start: Count
    data: bytes = b""
    floor: Count = 0
    """The writer can send nothing before this position."""
    ends_segment: bool = field(default=False, name="sealed")
    """The data ends its segment, which will not grow."""
    drained: bool = False
    """Nothing more was waiting."""
    status: Status = Status()
    hello: Hello | None = None
    keys: dict[BackendName, Key] = {}
    laps: Laps = {}
    stack: Stack | None = None
    pulse: Pulse | None = None
    uploaded: bool = False
    """No content waited in the spool once the data had been read, so what the daemon lacks will not come."""


class Upload(Struct, tag="upload"):
    """A chunk of a file. The answer is how many of its bytes the daemon has taken."""

    run: RunId
    writer: WriterId
    sha256: Sha256
    size: Count
    offset: Count
    data: bytes
    is_ticket: bool = False
    """The writer has not hashed the file, and `sha256` is only the name by which its record knows it."""


class RequestStop(Struct, tag="stop"):
    """Sets `should_stop` in the run's current attempt."""

    run: ShortText


class Edit(Struct, tag="edit"):
    """Gives a run a new name, new tags or new notes."""

    run: ShortText
    name: ShortText | None = None
    tags: Annotated[tuple[ShortText, ...], Meta(max_length=1024)] | None = None
    notes: Annotated[str, Meta(max_length=16_384)] | None = None


class Remove(Struct, tag="remove"):
    """Deletes a run that has ended."""

    run: ShortText


class ReportExit(Struct, tag="exit"):
    """`ranklog run` saw the job end. The run may be delivered and its keys gone by now, so it brings its own."""

    run: ShortText
    ending: Ending
    backends: dict[BackendName, Destination] = {}
    keys: dict[BackendName, Key] = {}


class Sync(Struct, tag="sync"):
    """Deliver a run now, to these destinations and with these keys."""

    run: ShortText
    backends: dict[BackendName, Destination] = {}
    keys: dict[BackendName, Key] = {}
    follow: bool = False
    """Newer copies of this live run will come, so its backends keep it open."""


class Share(Struct, tag="share"):
    """Lets every account of the daemon read one of the caller's projects, or not. The answer lists the shared ones."""

    project: ShortText | None = None
    shared: bool = True


class AskBackend(Struct, tag="ask"):
    """Puts a question to a vendor through the daemon. The answer is None until it has come, so callers repeat it."""

    run: RunId
    backend: BackendName
    destination: Destination
    question: bytes
    key: Key | None = None
    occasion: ShortText = ""
    shared_for: Annotated[float, Meta(ge=0, le=3600)] = 0.0
    """For so long, all who ask the same on the same occasion get one answer."""


class BackendAnswer(Struct, omit_defaults=True):
    """What the vendor said, or why it did not."""

    data: bytes = b""
    error: str | None = None
    may_pass: bool = False


class About(Struct, tag="about"):
    """Asks who answers."""


class AboutDaemon(Struct):
    """The daemon's version, and whom it takes the caller for."""

    version: str
    user: str
    stored_keys: list[str] = []


class OpenPort(Struct, tag="host"):
    """Asks the home's own daemon to let a job's other nodes write to one run."""

    run: RunId
    interface: Literal["127.0.0.1", "*"]


class Grant(Struct):
    """The port and the token for a job's other nodes."""

    port: int
    token: str


class SignIn(Struct, tag="sign_in"):
    """Asks for a way into the web page."""

    port: Annotated[int, Meta(ge=0, le=65535)] = 0
    """Where to serve it, if the daemon has no HTTP listener; 0 for any."""


class SignInCode(Struct):
    """Where the web page is, and a code for it."""

    address: str
    code: str
    """Good for one sign-in."""


class Ack(Struct, tag="ack", omit_defaults=True):
    """The reply to a batch."""

    position: int | None
    """What to send next; None asks for the hello. All before it is committed."""
    interval: float = 0.25
    frame_bytes: int = 0
    stop: bool = False
    notices: dict[str, str] = {}
    """Trouble that the job should print, by topic."""
    wants_stack: bool = False


class Answer(Struct, tag="answer"):
    """The reply to any other request."""

    result: msgspec.Raw


class Refusal(Struct, tag="refusal"):
    """The reply to a request that the daemon will not serve."""

    code: str
    """malformed, version, too_large, unauthorized, not_found, conflict, quota, busy or unavailable."""
    message: str


Command = RequestStop | Edit | Remove | ReportExit | Sync
Request = Batch | Upload | AskBackend | About | OpenPort | SignIn | Share | Query | PageQuery | Command
Reply = Ack | Answer | Refusal

_requests: msgspec.msgpack.Decoder[Request] = msgspec.msgpack.Decoder(Request)
_replies: msgspec.msgpack.Decoder[Reply] = msgspec.msgpack.Decoder(Reply)

# Bad UTF-8 raises UnicodeDecodeError, deep nesting RecursionError, and a key that cannot be hashed TypeError.
UNDECODABLE = (msgspec.MsgspecError, ValueError, RecursionError, OverflowError, TypeError)


def encode(message: Request | Reply) -> bytes:
    return _PREFIX + msgspec.msgpack.encode(message)


def decode_request(frame: bytes) -> Request:
    if len(frame) < len(_PREFIX) or frame[: len(_MAGIC)] != _MAGIC:
        raise RefusedError("this is not a ranklog message")
    version = frame[len(_MAGIC)]
    if version != VERSION:
        raise RefusedError(
            f"the client speaks protocol {version} and the daemon speaks {VERSION}; upgrade the older of the two",
            "version",
        )
    try:
        return _requests.decode(memoryview(frame)[len(_PREFIX) :])
    except UNDECODABLE as error:
        raise RefusedError(f"malformed request: {str(error)[:300]}") from None


def decode_reply(frame: bytes) -> Reply | None:
    """Return None for bytes that no daemon sent. Refusals keep their form in every version."""
    if frame[: len(_MAGIC)] != _MAGIC:
        return None
    try:
        return _replies.decode(memoryview(frame)[len(_PREFIX) :])
    except UNDECODABLE:
        return None
