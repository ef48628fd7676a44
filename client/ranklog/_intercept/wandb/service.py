"""Stands where the SDK expects its service, and answers its requests. The SDK's versions differ most here."""

import json
from collections.abc import Callable
from typing import Any

from wandb.sdk import wandb_setup
from wandb.sdk.interface.interface import InterfaceBase
from wandb.sdk.interface.interface_shared import InterfaceShared

from ..._base import UnloggableError
from ..._run import carried_config
from ..._run.access import joined_member, key_of, ref_of
from ..._run.registry import members
from .carrier import Carrier
from .settings import proto

opened: dict[str, "Interface"] = {}
"""By the run's id at W&B."""


class Handle:
    """A reply, in the form of the SDK's mailbox."""

    def __init__(self, wait: Callable[[float | None], Any]) -> None:
        self._wait = wait

    @property
    def asyncer(self) -> Any:
        return wandb_setup.singleton().asyncer

    def wait_or(self, *, timeout: float | None) -> Any:
        return self._wait(timeout)

    async def wait_async(self, *, timeout: float | None) -> Any:
        return self._wait(timeout)

    def map(self, convert: Callable[[Any], Any]) -> "Handle":
        return Handle(lambda timeout: convert(self._wait(timeout)))

    def cancel(self, *_: Any) -> None:
        """Nothing is on its way that could be called back."""

    abandon = cancel


class Interface(InterfaceShared):
    """What one `wandb.Run` publishes its records to."""

    def __init__(self, carrier: Carrier, start: Callable[[Any], Any]) -> None:
        """`start` gets the SDK's record of the run, and gives the run as the service would have."""
        InterfaceBase.__init__(self)
        self.carrier = carrier
        self._start = start

    def _publish(self, record: Any, *_: Any, **__: Any) -> None:
        if self.carrier.is_finished:
            return
        try:
            self.carrier.take(record)
        except UnloggableError:  # RANKLOG_STRICT asks for it
            raise
        except Exception as error:  # training goes on, whatever the SDK has made
            self.carrier.member.output.refuse(f"W&B's {record.WhichOneof('record_type')}", error)

    def _deliver(self, record: Any) -> Handle:
        result = proto.Result()
        carrier = self.carrier
        if record.HasField("run"):
            result.run_result.run.CopyFrom(self._start(record.run))
        elif record.HasField("exit"):
            carrier.finish(record.exit.exit_code)
            result.exit_result.SetInParent()
        elif record.request.HasField("log_artifact"):
            return self._log_artifact(record.request.log_artifact)
        else:
            self._answer(record.request.WhichOneof("request_type"), result.response)
        return Handle(lambda _: result)

    _deliver_record = _deliver  # its name in an older SDK

    async def deliver_async(self, record: Any) -> Handle:
        return self._deliver(record)

    def _answer(self, request: str, response: Any) -> None:
        carrier = self.carrier
        match request:
            case "get_summary":
                for key, value in carrier.read_summary().items():
                    response.get_summary_response.item.add(key=key, value_json=json.dumps(value, default=float))
            case "history_step":
                response.history_step_response.step = carrier.rows.step
            case "stop_status":
                member = joined_member(carrier.run)  # the SDK asks on a thread of its own
                is_asked = member is not None and member.stop_requested
                response.stop_status_response.run_should_stop = is_asked and not carrier.is_finished
            case "attach":
                response.attach_response.run.CopyFrom(self._start(proto.RunRecord()))
            case "run_finish_without_exit":
                carrier.finish(0)
            case "poll_exit":
                response.poll_exit_response.done = True
            case _ if hasattr(response, f"{request}_response"):
                getattr(response, f"{request}_response").SetInParent()

    def _log_artifact(self, request: Any) -> Handle:
        member = self.carrier.member
        artifacts = self.carrier.artifacts
        try:
            query = artifacts.log(request, self.carrier.rows.filled)
        except (OSError, ValueError) as error:
            member.output.refuse(request.artifact.name, error)
            query = None

        def wait(timeout: float | None) -> Any:
            result = proto.Result()
            receipt = query and artifacts.wait(query, timeout)
            if receipt and receipt.id:
                result.response.log_artifact_response.artifact_id = receipt.id
            else:
                why = receipt.trouble if receipt else "it could not be read"
                result.response.log_artifact_response.error_message = f"the artifact is not on W&B: {why}"
            return result

        return Handle(wait)


class SdkService:
    """The SDK's own service starts only for what reads from W&B by itself, as `wandb.Api()` and `wandb.agent` do."""

    owns_service = True

    def __init__(self, connect: Callable[[], Any]) -> None:
        self._connect = connect
        self._real: Any = None

    def inform_init(self, settings: Any, run_id: str) -> Any:
        return opened.get(run_id) or self._connected().inform_init(settings=settings, run_id=run_id)

    def make_interface(self, stream_id: str) -> Any:
        return opened.get(stream_id) or self._connected().make_interface(stream_id)

    def inform_attach(self, attach_id: str) -> Any:
        interface = opened[attach_id]
        settings = wandb_setup.singleton().settings.model_copy(update=interface.carrier.start.settings).to_proto()
        return (settings, interface) if self.gives_interfaces else settings

    def inform_start(self, *_: Any, **__: Any) -> None:
        """The run has started already."""

    def inform_finish(self, run_id: str) -> None:
        if opened.pop(run_id, None) is None and self._real:
            self._real.inform_finish(run_id=run_id)

    def teardown(self, exit_code: int) -> Any:
        for interface in list(opened.values()):
            if key_of(interface.carrier.run) in members:  # or else it is the parent's, from before a fork
                interface.carrier.finish(exit_code)
        opened.clear()
        return self._real and self._real.teardown(exit_code)

    gives_interfaces = False
    """Set by `patch`. An older SDK asks for one with `make_interface`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(self._connected(), name)

    def _connected(self) -> Any:
        self._real = self._real or self._connect()
        return self._real


def run_record_for_attaching(carrier: Carrier, record: Any) -> Any:
    run = carrier.run
    settings = carrier.start.settings
    record.run_id = ref_of(run).vendor_id
    record.project = run.project
    record.entity = settings.get("entity") or ""
    record.display_name = run.name
    record.notes = run.notes or ""
    record.resumed = carrier.start.resumed
    record.tags.extend(run.tags)
    member = carrier.member
    carrier.settings.begin_with(record, carried_config.plain_entries(member.config, member.output.limits))
    return record
