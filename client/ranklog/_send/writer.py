"""A writer: one process's stream of records into one run, with its spool, its sender and its status."""

import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Sequence

from msgspec import structs

from .._base import RanklogError, UnreachableError, is_locked, masking, processes, torch_compile, until, warn_once
from .._contract.protocol import MOST_DROPPED_KEYS, Ack, Ending, Hello, Status
from .._contract.records import Blob
from .._contract.views import DELETED_TOPIC, SHORTFALL_TOPIC, Receipt
from .._launch import launchers
from .._link import orphans, stranded
from .._link.delivery import SpoolDelivery
from .._link.link import Link
from .._link.rendezvous import is_rendezvous, is_resolved
from .._link.transports import Transport
from .._link.undelivered import report_shortfall
from .._spool.reading import FORMAT, SEGMENT_SPAN, Header, Secrets, Spool
from .._spool.writing import OwnSpool
from .._vitals import pipelines
from .._vitals.report import Vitals
from . import lending
from .sender import Sender

_HANDSHAKE = 0.2
_ADOPTER_CHECK = 1.0


class Writer:
    """Owns a spool and its sender, from the hello to the ending."""

    def __init__(
        self,
        hello: Hello,
        link: Link,
        secrets: Secrets,
        *,
        cap: int,
        world_size: int | None,
        dropped: Counter[str],
        serials: Callable[[], int],
        first_segment: int = 0,
        awaits_handshake: bool = False,
        quiet: Callable[[], bool] = bool,
        is_guess: bool = False,
        held: Callable[[], bool] = bool,
    ) -> None:
        """With `awaits_handshake`, no refusal is printed before the caller's `handshake` is over.

        Nothing is sent while `held()` is true, since the writer's run is not certain yet.
        """
        self.hello = hello
        self.stop_requested = False
        self.deferred: deque[Callable[[], bool]] = deque()
        """Values on their way from a GPU. Each returns True once it has written itself."""
        self.vitals = Vitals(is_rank=hello.role == "rank")
        self._link = link
        self._world_size = world_size
        self._rank0_only = False
        self._stage: int | None = None
        if hello.role == "rank":
            pipelines.watch()
        self._quiet = quiet
        self._held = held
        self._is_guess = is_guess
        self.next_step: int | None = None
        self.work_done = False
        self.is_superseded = False
        self.dropped = dropped
        self._dropped_keys: dict[str, tuple[str, ...]] = {}
        self._serials = serials
        self._ending: Ending | None = None
        self._closing = False
        self._was_closing_at_poll = False
        self._polled_status = Status()
        self._adopter_checked = 0.0
        self._transport = _connect(link)
        self._earlier: list[Spool] | None = None
        self._header = header = Header(FORMAT, hello, link.address, processes.current().key)
        self.spool = OwnSpool(link.home.prepare(), header, secrets, cap, first_segment)
        self._delivery = SpoolDelivery(self.spool, hello, secrets, self._transport)
        self._sender = Sender(self._delivery, self, private=link.starts_with_the_job)
        self._draining = threading.RLock()
        self._sender.quiet = awaits_handshake
        self._sender.is_mute = _is_mute(link, header)
        self.save_status()
        self._sender.start()

    @property
    def world_size(self) -> int | None:
        self._find_stage()  # a short job's process groups can come and go between two heartbeats
        found = launchers.world_size() if self.hello.role == "rank" else None
        if found and found > (self._world_size or 0):
            self._world_size = found
            self.save_status()
        return self._world_size

    @property
    def done(self) -> bool:
        return self._sender.done

    @property
    def next_segment(self) -> int:
        return self._delivery.position // SEGMENT_SPAN

    def handshake(self) -> RanklogError | None:
        """Return a refusal that comes at once. After one, `discard` is all that is left to call."""
        # A private daemon that is still starting cannot answer in time.
        home = self._link.home
        can_answer = self._link.address is not None or (is_locked(home.daemon_lock) and home.socket.exists())
        if can_answer:
            until(lambda: self._delivery.ack or self._sender.hopeless, _HANDSHAKE, longest_pause=0.001)
        if self._sender.hopeless and (error := self._sender.error):
            return error
        self._sender.quiet = False
        self._sender.wake()
        return None

    def readdress(self, hello: Hello, link: Link, secrets: Secrets) -> None:
        """Say hello anew. Only a writer that has been held so far may change its run, rank or daemon."""
        self._header = header = structs.replace(self._header, hello=hello, address=link.address)
        self.spool.readdress(header, secrets)
        if link != self._link:
            self._transport.close()
            self._transport = _connect(link)
            self._sender.is_mute = _is_mute(link, header)
        self.hello = hello
        self._link = link
        self._delivery.readdress(hello, secrets, self._transport)
        self._sender.wake()

    def set_world_size(self, world_size: int | None) -> None:
        self._world_size = world_size
        self.save_status()

    def discard(self) -> None:
        self._sender.stop()
        self._transport.close()
        self.spool.remove()

    def flush(self, timeout: float, *, patient: bool = True) -> bool:
        return self._sender.flush(timeout, patient=patient)

    def wait_for_lent(self, blobs: Sequence[Blob]) -> Receipt:
        """Wait for the upload of those blobs that were lent and not copied. Their record must be written already."""
        contents = self.spool.contents
        lent = {blob.sha256: contents.lent.pop(blob.sha256) for blob in blobs if blob.sha256 in contents.lent}
        if not lent:
            return Receipt(is_settled=True)
        advice = "A RANKLOG_HOME on a larger disk avoids that"
        warn_once("lent", f"{self._link.home.path} has no room for a copy of a file, so its call waits. {advice}.")
        self._sender.wake()
        return lending.wait(self._link, self.hello.run.id, lent, sum(blob.size for blob in blobs), self._trouble)

    def save_status(self) -> None:
        """Write the status to the spool, and again if it changes meanwhile: that write may have undone a newer one."""
        saved = None
        while (current := (self._ending, self.work_done)) != saved:
            saved = current
            status = self._status()
            if self.work_done and status.ending is None:  # for whoever adopts the spool; the sender does not carry it
                status = structs.replace(status, ending=Ending("finished", time.time()))
            self.spool.save_status(status)

    def set_work_done(self, work_done: bool) -> None:
        """Say that the run's work is done, so that a later failure or death of the process is not the run's."""
        self.work_done = work_done
        self.save_status()

    def report_now(self) -> None:
        self.save_status()
        self._sender.wake()

    def write_landed(self) -> None:
        """Write the deferred values that have reached the host, unless another thread is doing so."""
        if not self._draining.acquire(blocking=False):
            return
        try:
            while self.deferred:
                write = self.deferred.popleft()  # first, since a signal handler may come here too
                if not write():
                    self.deferred.appendleft(write)
                    break
        finally:
            self._draining.release()

    def name_dropped(self, reason: str, key: str) -> None:
        known = self._dropped_keys.get(reason, ())
        if len(known) < MOST_DROPPED_KEYS and (masked := masking.mask_data(key)) not in known:
            self._dropped_keys = self._dropped_keys | {reason: (*known, masked)}

    def declare_rank0_only(self) -> None:
        self._rank0_only = True
        self.save_status()

    def note_ending(self, ending: Ending) -> None:
        """Record how the writer ends. The first failure stands."""
        if self._ending is None or (self._ending.kind == "finished" and not self._closing):
            self._ending = ending
            self.save_status()
            self._sender.wake()

    def close(self, ending: Ending, deadline: float) -> None:
        """Take no more records. The sender goes on until the daemon has them all."""
        if self._closing:
            return
        self.note_ending(ending)
        if not until(self._write_deferred, deadline - time.monotonic()):
            self.dropped["device_timeout"] += len(self.deferred)
            self.deferred.clear()
        self.spool.finish()
        serials = self._serials()
        self._serials = lambda: serials  # later ones are the next writer's
        self.save_status()
        self._closing = True
        self._sender.wake()

    def amend(self, ending: Ending) -> None:
        """Replace the ending of a closed writer that is not delivered yet."""
        self._ending = ending
        self.save_status()

    def wait_closed(self, deadline: float) -> bool:
        until(lambda: self.done or self._sender.hopeless, deadline - time.monotonic())
        is_handed_over = self.done or (self._is_stranded() and self._leave_in_shared_home())
        if not is_handed_over:
            self._link.ensure_daemon_or_courier()
            cause = str(self._sender.error or "the daemon has not confirmed everything yet")
            if self._link.address is None and self._delivery.ack is None:
                cause = f"{cause} (see {self._link.home.daemon_lock.with_suffix('.log')})"
            warn_once(self.spool.path, f"{cause}. The rest waits in {self.spool.path}, and is sent when it answers.")
        return self.done

    def _trouble(self) -> str | None:
        if self._sender.error:
            return str(self._sender.error)
        return "it is not certain yet which run this is" if self._held() else None

    def _is_stranded(self) -> bool:
        """Whether no courier would deliver the rest: it knows no daemon, or Slurm ends it with this node's ranks."""
        address = self._link.address
        if not (address and is_rendezvous(address)):
            return False
        return self.hello.slurm is not None or not is_resolved(self._link.home, address)

    def _leave_in_shared_home(self) -> bool:
        if not self._sender.stop():
            return self._sender.done
        if self._sender.error and not self._sender.is_mute:
            warn_once(UnreachableError, f"{self._sender.error}.")
        if self._sender.done or stranded.leave(self.spool, self._header):
            self._sender.done = True
        return self._sender.done

    # The sender's side.

    def is_held(self) -> bool:
        if not self._held():
            return False
        self._write_deferred()
        self.spool.repair()
        self.save_status()
        return True

    def poll(self) -> tuple[Status, bool]:
        if self._link.address is not None:
            self._check_adopter()
        complete = self._write_deferred()
        _ = self.world_size
        rank = launchers.group_rank()
        self.vitals.refresh(in_group=rank == self.hello.rank)
        if self._is_guess and rank not in (None, self.hello.rank):
            advice = "Call ranklog.init() after init_process_group(), or give it rank="
            warn_once("guess", f"rank {rank} was taken for rank {self.hello.rank}. {advice}.")
        torch_compile.tell_torch()  # it may be imported after init()
        self.spool.repair()
        self.save_status()
        self._deliver_earlier()
        self._was_closing_at_poll = self._closing  # read first, so that the status is no older than the closing
        self._polled_status = self._status()
        delivery = self._delivery
        if not (delivery.is_greeting or delivery.laps):
            delivery.laps = self.vitals.timers.news()
        if (delivery.ack and delivery.ack.wants_stack) or self.vitals.is_aborting:
            delivery.stack = self.vitals.stack(resting=self.work_done)
        delivery.pulse = self.vitals.pulse()
        return self._polled_status, complete

    def acknowledged(self, ack: Ack) -> None:
        self.stop_requested |= ack.stop
        if deleted := ack.notices.get(DELETED_TOPIC):
            warn_once((self.hello.run.id, DELETED_TOPIC), deleted)
        elif self.hello.rank == 0 and self.hello.role != "helper":
            for topic, notice in ack.notices.items():
                if not (self._closing and topic.endswith(SHORTFALL_TOPIC)):
                    warn_once((self.hello.run.id, topic), notice)
                elif self.hello.run.job is None:  # `ranklog run` says it itself, once all is sent
                    report_shortfall(self.hello.run.id, notice)

    def unanswered(self) -> None:
        self._check_adopter()

    def delivered(self) -> bool:
        is_status_sent = self._polled_status == self._status()
        if not (self._was_closing_at_poll and is_status_sent):
            return False
        self._transport.close()
        self.spool.remove()
        return True

    def _deliver_earlier(self) -> None:
        if self._earlier is None:
            self._earlier = orphans.ended_before(self._link.home, self._header)
        while self._earlier:
            orphans.unless_refused(self._link.deliver, self._earlier[0])
            del self._earlier[0]

    def _status(self) -> Status:
        records = self.spool.records  # first, so that each has a serial number below the count
        return Status(
            world_size=self._world_size,
            dropped=dict(self.dropped),
            dropped_keys=self._dropped_keys,
            ending=self._ending,
            rank0_only=self._rank0_only,
            serials=self._serials(),
            records=records,
            quiet=self._quiet(),
            next_step=self.next_step,
            memory=self.vitals.memory,
            stage=self._find_stage(),
            gpus=self.vitals.gpus,
            is_superseded=self.is_superseded,
        )

    def _find_stage(self) -> int | None:
        """The last known pipeline stage, which is kept after its process group has gone."""
        if self.hello.role == "rank" and not self._closing and (stage := pipelines.last_stage()) is not None:
            self._stage = stage
        return self._stage

    def _write_deferred(self) -> bool:
        if failed := self.spool.write_postponed():
            self.dropped["disk_error"] += failed
        with self._draining:
            self.write_landed()
            return not self.deferred

    def _check_adopter(self) -> None:
        if time.monotonic() - self._adopter_checked > _ADOPTER_CHECK:
            self._adopter_checked = time.monotonic()
            self._link.ensure_daemon_or_courier()


def _connect(link: Link) -> Transport:
    # While its daemon is away nobody sees this process die, so the sender must often leave a sign of life.
    return link.connect() if link.address else link.connect(timeout=0.02)


def _is_mute(link: Link, header: Header) -> bool:
    return is_rendezvous(link.address) and not stranded.is_first_to_speak(link.home, header, "warns")
