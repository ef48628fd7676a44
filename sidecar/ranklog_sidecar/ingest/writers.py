"""An open run's writers: who they are, what each has said of itself, and which are still alive."""

from collections.abc import Iterable

from msgspec import structs

from ranklog._contract.protocol import Batch, Hello

from ..model import statuses
from ..model.roster import Roster
from ..model.writer import Writer
from ..store.journal import Journal
from .intake import Intake, count_lost_records

_SILENCE_AFTER_SCHEDULER_KILL = 8.0  # in seconds: it ends all nodes at once, and will soon end the daemon's too
_SAVE_VITALS_EVERY = 30.0  # in seconds, for the memory and waiting time of a rank that logs nothing


class Writers(dict[str, Writer]):
    """By their ids. It remembers which have changed, until `save`."""

    def __init__(self, stored: Iterable[Writer], now: float) -> None:
        super().__init__((writer.hello.writer, writer) for writer in stored)
        self._live = {writer.number: writer for writer in self.values() if writer.ending is None}
        self._unsaved: dict[int, Writer] = {}
        self._is_roster_stale = False
        for writer in self._live.values():
            writer.heard = now  # nobody could be heard while the daemon was away
            writer.progressed = writer.progressed or now

    @property
    def live_count(self) -> int:
        return len(self._live)

    def is_new_or_changed(self, hello: Hello) -> bool:
        """Whether a hello is more than a repeat.

        It changes in one case: `ranklog run` joined the rank only to watch it, and now its script opens the run
        itself, with its own name and backends.
        """
        known = self.get(hello.writer)
        if known is None:
            return True
        was_only_watched = known.status.quiet
        return was_only_watched and hello.run != known.hello.run and hello.by_token == known.hello.by_token

    def greet(self, hello: Hello, now: float) -> None:
        if not self.is_new_or_changed(hello):
            return
        if writer := self.get(hello.writer):
            writer.hello = structs.replace(writer.hello, run=hello.run)
        else:
            highest = max((known.number for known in self.values()), default=0)  # a journal may have gaps
            writer = Writer(highest + 1, hello, progressed=now, records=0, is_movable=True)
            self[hello.writer] = writer
        self.mark_changed(writer)
        self._is_roster_stale = True

    def sender_of(self, batch: Batch) -> Writer | None:
        """None if it must say hello first."""
        writer = self.get(batch.writer)
        if writer and writer.lost and batch.hello is None:  # its API keys were deleted, and a hello brings them back
            return None
        return writer

    def receive(self, writer: Writer, batch: Batch, intake: Intake, now: float) -> None:
        """Hand the batch's records to the intake, and note what it says of its writer."""
        old_position = writer.position
        is_drained = intake.take(writer, batch) and batch.drained
        are_vitals_due = batch.status.memory and _is_in_a_new_interval(now, since=writer.heard)
        if writer.position != old_position or batch.laps or are_vitals_due:
            self.mark_changed(writer)
        if writer.status.ending is None:
            writer.heard = now
        self._update_status(writer, batch, is_drained=is_drained)
        if is_drained:
            self._note_caught_up(writer, batch, now)
        if batch.status.gpus and batch.status.gpus != writer.gpus:
            writer.gpus = batch.status.gpus
            self.mark_changed(writer)

    def give_up_the_silent(self, roster: Roster, now: float, *, silent_after: float, lost_after: float) -> None:
        """Silence alone may be a network outage, and is borne for long. Beside a rank that has died, it is a death."""
        if roster.was_ended_by_scheduler:
            silent_after = _SILENCE_AFTER_SCHEDULER_KILL
        silent = [writer for writer in self._live.values() if writer.heard < now - silent_after]
        if not silent:
            return
        endings = (rank.status.ending for rank in roster.current.values())
        has_one_died = any(ending and ending.kind != "finished" for ending in endings)
        for writer in silent:
            if has_one_died or now - writer.heard > lost_after:
                writer.lost = True
                del self._live[writer.number]
                self.mark_changed(writer)
                self._is_roster_stale = True

    def new_roster(self) -> Roster | None:
        """None unless a writer has come, ended or changed its part in the job since the last call."""
        if not self._is_roster_stale:
            return None
        self._is_roster_stale = False
        return Roster(self.values())

    def mark_changed(self, *writers: Writer) -> None:
        for writer in writers:
            self._unsaved[writer.number] = writer

    def save(self, journal: Journal) -> None:
        journal.save_writers(self._unsaved.values())
        self._unsaved.clear()

    def _update_status(self, writer: Writer, batch: Batch, *, is_drained: bool) -> None:
        old_status = writer.status
        writer.status = statuses.merged(old_status, batch.status, is_drained=is_drained)
        if writer.lost or writer.status != old_status:
            self.mark_changed(writer)
            self._is_roster_stale |= writer.lost or statuses.differ_apart_from_drops(old_status, writer.status)
        writer.lost = False
        if writer.status.ending is None:
            self._live[writer.number] = writer
        else:
            self._live.pop(writer.number, None)

    def _note_caught_up(self, writer: Writer, batch: Batch, now: float) -> None:
        writer.caught_up = now
        next_step = batch.status.next_step or 0
        if next_step > writer.next_step:
            writer.next_step = next_step
            self.mark_changed(writer)
        has_new_losses = count_lost_records(writer, batch.status)
        if has_new_losses:
            self.mark_changed(writer)


def _is_in_a_new_interval(now: float, *, since: float) -> bool:
    return now // _SAVE_VITALS_EVERY != since // _SAVE_VITALS_EVERY
