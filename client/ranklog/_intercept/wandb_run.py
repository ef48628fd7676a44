"""Takes an intercepted W&B run along to another process. Old checkpoints name this module, `AttachId` and `_arrive`."""

import importlib
import json
from typing import Any

import msgspec
import wandb

from .._run.access import key_of, ref_of
from .._run.handle import Run
from .wandb.carrier import Carrier, Start
from .wandb.service import Interface, opened, run_record_for_attaching


class AttachId(str):
    """The id by which the SDK attaches to a run. It pickles the id, and so this brings the run's handle too."""

    carrier: Carrier

    def __reduce__(self) -> tuple[Any, ...]:
        importlib.import_module(wandb_attach_id.__module__)  # or cloudpickle would not find it by its name
        start = json.dumps(msgspec.to_builtins(self.carrier.start_elsewhere()))
        return wandb_attach_id, (self.carrier.run, start)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An earlier release pickled the whole run with its id."""
        self.carrier = state["run"]._attach_id.carrier


def attach_id(carrier: Carrier) -> AttachId:
    id = AttachId(ref_of(carrier.run).vendor_id)
    id.carrier = carrier
    return id


def expect(id: AttachId) -> None:
    """The SDK is about to attach to this run."""
    carrier = id.carrier
    carrier.is_shared = True
    opened[str.__str__(id)] = Interface(carrier, lambda record: run_record_for_attaching(carrier, record))


def wandb_attach_id(run: Run, start: str) -> AttachId:
    known = opened.get(ref_of(run).vendor_id)
    is_same = known is not None and key_of(known.carrier.run) == key_of(run)
    return attach_id(known.carrier if known and is_same else Carrier(run, msgspec.json.decode(start, type=Start)))


wandb_attach_id.__module__ = "ranklog.pickles"


def _arrive(run: Run, step: int, resumed: bool, config: dict[str, Any], axes: dict[str, str]) -> Any:
    """A run that an earlier release pickled. Like any of the SDK's, it attaches at its first use."""
    ref_of(run).config |= config
    start = Start(step=step, resumed=resumed, axes=axes)
    arrived = wandb.sdk.wandb_run.Run.__new__(wandb.sdk.wandb_run.Run)
    vars(arrived).update(_attach_id=attach_id(Carrier(run, start)), _init_pid=0, _is_finished=False)
    return arrived
