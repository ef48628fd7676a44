"""Every rank's values side by side: of one key over its steps, or of the time that it waits."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np
from msgspec import Struct

from ranklog._contract.queries import ShowHeat

from ..model.columns import charting
from ..model.columns.block import Floats
from ..model.timeline import FULL, UNKNOWN
from ..store.journal import FIRST_STEP, LAST_STEP, Journal
from . import lines
from .reader import Reader

_COLUMNS = 128
_COLUMNS_FOR_MANY = 48
_MANY = 128
_MOST_BLOCKS = 4096


class Heat(Struct):
    """A mean for each rank in each column."""

    edges: list[float] = []
    """Where each column begins: a step, or for waiting the seconds that the job had run."""
    hosts: list[tuple[str, list[tuple[int, list[float | None]]]]] = []
    is_cut: bool = False
    """Only the end of the range is given, since the whole would take too long to read."""


def heat(journal: Journal, query: ShowHeat) -> Heat:
    reader = Reader(journal)
    columns = _COLUMNS if reader.roster.world_size <= _MANY else _COLUMNS_FOR_MANY
    if query.key is None:
        return _waiting(reader, columns)
    if query.key not in reader.series:
        return Heat()
    after, upto = (int(min(max(edge, FIRST_STEP), LAST_STEP)) for edge in query.window or (FIRST_STEP, LAST_STEP))
    after = max(FIRST_STEP, after - 1)
    start = _affordable(journal, reader, query.key, after, upto)
    parts: defaultdict[int, list[Floats]] = defaultdict(list)
    for writer, block in lines.of_writers(journal, query.key, None, start, upto).items():
        source = reader.roster.sources[writer]
        kept = block.between(FIRST_STEP, reader.rewinds.end(reader.series[query.key].id, source.attempt) - 1)
        parts[source.rank].append(kept.matrix[[0, -1]])
    ranks = {rank: np.concatenate(own, axis=1) for rank, own in parts.items()}
    most_steps, _ = max(ranks.values(), key=np.size, default=np.empty((2, 0)))
    steps = np.unique(most_steps)
    edges = steps if len(steps) <= columns else steps[np.arange(columns) * len(steps) // columns]
    return Heat(edges.tolist(), _by_host(reader, edges, ranks), start > after) if len(edges) else Heat()


def _affordable(journal: Journal, reader: Reader, key: str, after: int, upto: int) -> int:
    """The step after which all ranks together have few enough blocks, going by rank 0's."""
    writers = [number for number, source in reader.roster.sources.items() if source.rank == 0]
    extents = [extent for extent in journal.point_blocks.extents(after, upto, writers) if key in extent.keys]
    most = max(2, _MOST_BLOCKS // reader.roster.world_size)
    return max(after, extents[-most].first - 1) if len(extents) > most else after


def _waiting(reader: Reader, columns: int) -> Heat:
    ranks = {}
    widest = 0
    for rank, writer in reader.roster.current.items():
        if timeline := writer.waiting:
            shares = np.frombuffer(timeline.shares, np.uint8)
            known = np.flatnonzero(shares != UNKNOWN)
            ranks[rank] = np.array([(timeline.first + known) * timeline.width, shares[known] / FULL])
            widest = max(widest, timeline.width)
    times = np.concatenate([np.empty(0), *(own_times for own_times, _ in ranks.values())])
    if not len(times):
        return Heat()
    width = widest * (int(np.ptp(times) / widest / columns) + 1)
    edges = np.arange(times.min() // widest * widest, times.max() + 1, width)
    return Heat(lines.running_time(reader, edges).tolist(), _by_host(reader, edges, ranks))


def _by_host(
    reader: Reader, edges: Floats, ranks: Mapping[int, Floats]
) -> list[tuple[str, list[tuple[int, list[float | None]]]]]:
    host_of = {rank: writer.hello.host for attempt in reader.roster.attempts for rank, writer in attempt.items()}
    hosts = defaultdict(list)
    for rank in sorted({*reader.roster.current, *ranks}):
        means = charting.binned(edges, *ranks.get(rank, np.empty((2, 0))))
        hosts[host_of.get(rank, "")].append((rank, [mean and float(f"{mean:.9g}") for mean in means]))
    return list(hosts.items())
