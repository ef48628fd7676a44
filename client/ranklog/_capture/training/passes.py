"""Follows the first batches of each pass over a `DataLoader`, and tells of those that were trained on.

A pass trains a model if it, and no other, gives batches between several of that model's steps in a row. So a
validation set never counts.
"""

import itertools
import os
import sys
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from ..._base import suppress
from ..._contract.training import MOST_SAMPLES, Pass, Shard
from ..._vitals import stacks
from . import models, outlet
from .looks import Watched

MOST_BATCHES = 32
_LEAST_STEPS = 3
_MOST_STEPS_A_BATCH = 8
_KNOWN_SAMPLERS = "torch.utils.data.", "accelerate."
_MOST_PASSES_A_LINE = 8
_MOST_TOLD = 3
_SAMPLED = 64

_begun: Counter[str] = Counter()
_told: Counter[tuple[str, str]] = Counter()
_numbers = itertools.count()
_sampler_numbers: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
_since_step: set["Reading"] = set()
_training: dict[Watched, "Reading"] = {}
"""The pass that has given each model its last steps."""


class Reading:
    """One pass. It holds neither the loader nor a batch."""

    def __init__(self) -> None:
        self.drawn_indices: list[Any] = []
        """Of each batch, as the sampler gave them."""
        self.is_followed = True
        self.line = self.dataset = ""
        self.length: int | None = None
        self.shard: Shard | None = None
        self.draws_again = False
        self.indices: list[int] = []
        self.prints: list[int] = []
        self.kept = 0
        """How many samples came before the last batch so far. A pass's very last batch may be padding."""
        self.batches = self.steps = self.steps_without_a_batch = 0
        self.shape: tuple[int, ...] = (0,)
        self.is_cut_up = False
        """The model was given only a part of a batch."""
        self._last_batch = MOST_BATCHES

    @property
    def is_full(self) -> bool:
        return self.batches >= self._last_batch or self.kept >= MOST_SAMPLES

    def note_batch(self, iterator: Any, batch: Any) -> None:
        if not self.line:
            self._begin(iterator)
        if len(_since_step) < 2:
            _since_step.add(self)
        if not self.is_followed or self.is_full:
            return
        self.batches = self.batches + 1
        self.kept = len(self.indices)
        if not (tensors := [tensor for tensor in largest_tensors(batch) if tensor.is_cpu]):
            return
        self.shape = max(self.shape, tuple(tensors[0].shape))
        count = len(tensors[0])
        indices = range(self.kept, self.kept + count) if self.length is None else self._drawn()
        if len(indices) == count:
            self.indices += map(int, indices[:MOST_SAMPLES])
            self.prints += map(hash, zip(*map(_rows_of, tensors), strict=True))

    def _drawn(self) -> list[Any]:
        drawn = self.drawn_indices[self.batches - 1] if self.batches <= len(self.drawn_indices) else None
        return drawn if isinstance(drawn, list) and all(type(index) is int for index in drawn) else []

    def _begin(self, iterator: Any) -> None:
        data = sys.modules["torch.utils.data"]
        frame = stacks.own_line(sys._getframe())
        self.line = f"{os.path.basename(frame.file)}:{frame.line}"
        self.dataset = type(iterator._dataset).__name__[:200]
        _begun[self.line] += 1
        self.is_followed = _begun[self.line] <= _MOST_PASSES_A_LINE
        if not self.is_followed or isinstance(iterator._dataset, data.IterableDataset):
            return
        self.is_followed = False
        with suppress(Exception):  # a user's dataset may have no length
            self.length = len(iterator._dataset)
            self.is_followed = True
        # Asking a user's own sampler for its length may make it shuffle.
        if all(type(each).__module__.startswith(_KNOWN_SAMPLERS) for each in _samplers(iterator._index_sampler)):
            with suppress(TypeError):
                self._last_batch = min(MOST_BATCHES, len(iterator._index_sampler))
        for sampler in _samplers(iterator._index_sampler):
            self.draws_again |= getattr(sampler, "replacement", False) is True
            if type(sampler).__iter__ is data.DistributedSampler.__iter__:
                self.shard = _shard_of(sampler)


def note_inputs(inputs: object) -> None:
    """Note whether the model gets only a part of the batch: each rank may read the whole job's, and cut it up."""
    for reading in _since_step:
        if reading.is_followed and not reading.steps and (tensors := largest_tensors(inputs)):
            rows = reading.shape[0]
            given = tuple(tensors[0].shape)
            is_transposed = given[1:2] == (rows,) and given[1:] != reading.shape[1:]
            reading.is_cut_up = given[0] < rows and not is_transposed


def note_step(stepped: list[Watched]) -> None:
    reading = next(iter(_since_step)) if len(_since_step) == 1 else None
    if not _since_step:  # a few steps may share one batch
        for watched in _training.keys() & stepped:
            _training[watched].steps_without_a_batch += 1
            if _training[watched].steps_without_a_batch > _MOST_STEPS_A_BATCH:
                _conclude(_training.pop(watched), watched)
        return
    _since_step.clear()
    for watched in stepped:
        if (before := _training.pop(watched, None)) and before is not reading:
            _conclude(before, watched)
        if reading and reading.is_followed:
            if watched is stepped[0]:  # one step, however many models it moves
                reading.steps += 1
            _training[watched] = reading
            reading.steps_without_a_batch = 0
            if reading.is_full and reading.steps >= _LEAST_STEPS:
                _conclude(_training.pop(watched), watched)


def note_new_model() -> None:
    _begun.clear()


def largest_tensors(batch: object) -> list[Any]:
    """A batch's tensors of the largest shape. Several, since one may be a mask that is the same for every sample."""
    tensors = list(itertools.islice(_tensors(batch, depth=3), 32))
    largest = max(tensors, key=lambda tensor: tensor.numel(), default=None)
    return [tensor for tensor in tensors if largest is not None and tensor.shape == largest.shape][:4]


def _rows_of(tensor: Any) -> Iterator[tuple[Any, ...]]:
    """Some elements of each sample."""
    rows = tensor.detach()[:MOST_SAMPLES].reshape(min(len(tensor), MOST_SAMPLES), -1)
    odd_stride = rows.shape[1] // _SAMPLED | 1
    return map(tuple, rows[:, ::odd_stride].tolist())


def _tensors(value: Any, depth: int) -> Iterator[Any]:
    torch = sys.modules["torch"]
    if type(value) is torch.Tensor:
        if value.ndim and value.layout is torch.strided and not value.is_nested and value.numel():
            yield value
    elif depth and isinstance(value, Mapping | list | tuple):
        for item in itertools.islice(value.values() if isinstance(value, Mapping) else value, 32):
            yield from _tensors(item, depth - 1)


def _conclude(reading: Reading, watched: Watched) -> None:
    if reading.steps < _LEAST_STEPS:
        reading.steps = 0
        return
    reading.is_followed = False
    known_as = watched.replicas.name, reading.line
    if reading.kept and _told[known_as] < _MOST_TOLD and (group := watched.model.group) is not None:
        _told[known_as] += 1
        found = Pass(
            replicas=watched.replicas,
            rank=sys.modules["torch.distributed"].get_rank(),
            dataset=reading.dataset,
            line=reading.line,
            number=_told[known_as],
            indices=reading.indices[: min(reading.kept, MOST_SAMPLES)],
            prints=reading.prints[: min(reading.kept, MOST_SAMPLES)],
            length=reading.length,
            shard=reading.shard,
            draws_again=reading.draws_again,
            may_share=reading.is_cut_up or models.may_share_batches(group),
        )
        outlet.tell(found)


def _samplers(sampler: Any) -> Iterator[Any]:
    """The sampler, and those that it wraps."""
    for _ in range(4):
        yield sampler
        fields = getattr(sampler, "__dict__", {})
        if (sampler := fields.get("batch_sampler", fields.get("sampler"))) is None:
            return


def _shard_of(sampler: Any) -> Shard:
    return Shard(
        identity=_sampler_numbers.setdefault(sampler, next(_numbers)),
        rank=int(sampler.rank),
        count=int(sampler.num_replicas),
        shuffles=bool(sampler.shuffle),
        seed=str(sampler.seed)[:100],
        epoch=str(sampler.epoch)[:100],
    )
