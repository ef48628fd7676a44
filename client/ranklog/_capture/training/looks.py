"""Decides when one model is looked at, and takes the looks.

A look is called for by a forward through the wrapper or, where there is none, by an optimizer step. It is taken just
before the next step or forward, when a method such as SAM has put the weights back.
"""

import sys
import weakref
import zlib
from collections import Counter, deque
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ..._contract.training import SAMPLE, Look, Moment, Print, Replicas
from ..._log.cuda import Transfer
from . import outlet, prints
from .models import Model
from .prints import Parameter, Piece

EVERY = 256
_GRADIENTS = "gradients"

_namesakes: Counter[str] = Counter()


class _Landing(Struct, frozen=True):
    """A look whose sums are on their way from the GPU."""

    transfer: Transfer
    tell: Callable[[dict[Any, int]], None]


class Watched:
    """One model on this rank."""

    def __init__(self, model: Model) -> None:
        self.model = model
        self._replicas: Replicas | None = None
        self._optimizer: Callable[[], Any] = lambda: None
        """The first optimizer that has stepped the model. Its steps are the model's."""
        self._forwards = self._steps = self._bare_steps = 0
        self._has_synced = self._has_skipped_sync = False
        """Since the last step."""
        self._is_local = False
        """The model's ranks are meant to differ, as in local SGD."""
        self._was_last_step_local = self._has_local_step = False
        """A step on this rank's gradients alone. One among many others is a slip."""
        self._due: Moment | None = None
        self._next_part = Piece(0, 0)
        self._landing: deque[_Landing] = deque(maxlen=16)

    @property
    def replicas(self) -> Replicas:
        """The ranks that train the model. They are named at the first use, which every rank reaches in one order."""
        if self._replicas is None:
            ranks = sys.modules["torch.distributed"].get_process_group_ranks(self.model.group)
            name = f"{zlib.crc32(repr(ranks).encode()):x}-{len(self.model.own_ids())}"
            _namesakes[name] += 1
            self._replicas = Replicas(f"{name}-{_namesakes[name]}", len(ranks))
        return self._replicas

    def before_forward(self, *, syncs: bool) -> None:
        if not syncs:
            self._has_skipped_sync = True
            return
        self._look_if_due(before_step=False)
        self._has_synced = True
        self._forwards += 1
        if _is_time(self._forwards):
            self._call_for_look(bare_steps=0)

    def before_step(self, optimizer: Any) -> None:
        if self._optimizer() is None:
            self._optimizer = weakref.ref(optimizer)
            if not self._steps and self._due is None:
                self._call_for_look(bare_steps=0)
        self._look_if_due(before_step=True)

    def after_step(self, optimizer: Any) -> bool:
        """Return whether this counts as the model's step."""
        if optimizer is not self._optimizer():
            return False
        self._steps += 1
        is_local = self._has_skipped_sync and not self._has_synced
        self._is_local |= is_local and (self._was_last_step_local or self._steps == 1)
        self._was_last_step_local = is_local
        self._has_local_step = self._has_local_step or is_local
        if not (self._has_synced or is_local):
            self._bare_steps += 1
            if _is_time(self._bare_steps):
                self._call_for_look(self._bare_steps)
        self._has_synced = self._has_skipped_sync = False
        return True

    def _call_for_look(self, bare_steps: int) -> None:
        _ = self.replicas
        self._due = Moment(self._forwards, bare_steps, self.model.group._get_sequence_number_for_group())

    def _look_if_due(self, *, before_step: bool) -> None:
        if self._due is None and not self._landing:
            return
        moment = self._due
        self._due = None
        cuda = sys.modules["torch"].cuda
        if cuda.is_initialized() and cuda.is_current_stream_capturing():
            return
        while self._landing and (numbers := self._landing[0].transfer.result()) is not None:
            self._landing.popleft().tell(numbers)
        if moment is None:
            return
        self._is_local |= not self.model.should_agree
        may_be_local = self._is_local or self._was_last_step_local
        if not may_be_local and (parameters := list(self.model.parameters(self._optimizer()))):
            self._look(moment, parameters, before_step=before_step)

    def _look(self, moment: Moment, parameters: list[Parameter], *, before_step: bool) -> None:
        parts = self._choose(moment, parameters)
        sums: dict[Any, Any] = {part: prints.of(parameters[part.place].tensor, part.piece) for part in parts}
        synchronised = [each.tensor for each in parameters if each.sync == "synchronised"]
        if before_step and synchronised and prints.can_print(gradient := synchronised[-1].grad):
            sums[_GRADIENTS] = prints.of(gradient, SAMPLE)
        rank = sys.modules["torch.distributed"].get_rank()
        optimizer = self._optimizer()
        is_bypassed = self.model.has_wrapper and moment.bare_steps > 0
        look = Look(self.replicas, rank, moment, self._steps, [], is_bypassed, self._has_local_step)
        look.rate = optimizer and _rate_of(optimizer)
        labels = {part: (parameters[part.place].name[-200:], parameters[part.place].sync) for part in parts}
        on_host = {key: int(total) for key, total in sums.items() if total.is_cpu}

        def tell(from_device: dict[Any, int]) -> None:
            bits = on_host | from_device
            look.prints = [Print(name, part.piece, bits[part], sync) for part, (name, sync) in labels.items()]
            look.gradients = bits.get(_GRADIENTS)
            outlet.tell(look)

        if on_device := {key: total for key, total in sums.items() if key not in on_host}:
            self._landing.append(_Landing(Transfer(on_device), tell))
        else:
            tell({})

    def _choose(self, moment: Moment, parameters: list[Parameter]) -> list[Piece]:
        """The pieces to look at. Samples find what goes wrong everywhere, and the sweep finds a single bit."""
        count = moment.bare_steps or moment.forwards
        parts = prints.samples(parameters) if count < EVERY or _is_time(count, steady=False) else [Piece(0, SAMPLE)]
        if count and count % EVERY == 0:
            swept = list(prints.sweep(parameters, self._next_part))
            self._next_part = Piece(swept[-1].place, swept[-1].piece + 1)
            parts += swept
        return sorted(parts)


def _is_time(count: int, *, steady: bool = True) -> bool:
    """At 1, 2, 4, 8 and so on, and at a steady rate."""
    return count > 0 and (count.bit_count() == 1 or (steady and count % EVERY == 0))


def _rate_of(optimizer: Any) -> float | None:
    rate = optimizer.param_groups[0].get("lr")
    return float(rate) if isinstance(rate, int | float) else None
