"""Turns what the detectors find, again and again, into alerts that are raised once."""

import contextlib
from collections.abc import Iterable

from msgspec import Struct, structs

from ranklog._contract.views import Alert, StackView

_SAME_ALERT_WITHIN = 600.0
"""Trouble that returns this soon is the same alert. Each further alert on a subject needs four times the calm."""


class Finding(Struct, frozen=True, omit_defaults=True):
    """What a detector says is wrong now."""

    subject: str
    """Tells the finding from others of its kind. A stall's is `WRITER/TIME`, and a straggler's `WRITER/SECTION`."""
    alert: Alert
    stacks: tuple[StackView, ...] = ()
    quiet: bool = False
    """The alert is listed, but nobody should be woken for it."""
    title: str | None = None
    level: str | None = None
    """These two are given with a script's own alert."""
    ranks: tuple[int, ...] = ()
    """All the ranks concerned, where the alert names only the first."""
    is_busy: bool = False
    """In a stall, the rank at the root is at work, so it may be no hang."""
    wait: float | None = None
    """For a script's own alert: how long a repeat counts as the same, where the script has said so."""

    @property
    def identity(self) -> tuple[str, str]:
        return self.alert.kind, self.subject

    @property
    def writer_id(self) -> str:
        """The writer that a stall or a straggler is filed under."""
        writer_id, _, _ = self.subject.partition("/")
        return writer_id

    @property
    def section(self) -> str:
        """The timed section in which a straggler is slow. Empty if it was found without timers."""
        _, _, section = self.subject.partition("/")
        return section

    @property
    def last_progress(self) -> float | None:
        """When the ranks in a stall last made progress. None if the subject ends in no time."""
        _, _, time = self.subject.rpartition("/")
        with contextlib.suppress(ValueError):
            return float(time)
        return None


class RaisedAlert(Struct):
    """A finding as the journal keeps it."""

    number: int
    finding: Finding
    time: float
    cleared: float = 0.0
    episode: int = 0
    began: int | None = None
    """The step of its first time, once it has come back."""


class AlertLog:
    """The latest alert on each subject."""

    def __init__(self, raised: Iterable[RaisedAlert]) -> None:
        self._latest = {each.finding.identity: each for each in raised}
        self.count = max((each.number for each in self._latest.values()), default=0)

    def active(self, kind: str | None = None) -> list[RaisedAlert]:
        return [r for r in self._latest.values() if r.finding.alert.active and kind in (None, r.finding.alert.kind)]

    def update(self, findings: Iterable[Finding], now: float) -> list[RaisedAlert]:
        """Take all that is wrong now, and return the alerts that this changes."""
        found = {finding.identity: finding for finding in findings}
        for known in self.active():
            found.setdefault(known.finding.identity, _with_activity(known.finding, False))
        return [changed for finding in found.values() if (changed := self.enter(finding, now))]

    def enter(self, finding: Finding, now: float) -> RaisedAlert | None:
        """Record one finding, and return its alert if that is new, changed or over."""
        known = self._latest.get(finding.identity)
        if known is None or _is_another(known, finding, now):
            self.count += 1
            episode = known.episode + 1 if known else 0
            raised = RaisedAlert(self.count, finding, time=now, cleared=now, episode=episode)
            self._latest[finding.identity] = raised
            return raised
        before = known.finding
        # An alert names the step at which the trouble began.
        began_earlier = _is_at_earlier_step(finding, before)
        kept = finding if began_earlier else _with_activity(before, finding.alert.active)
        has_come_back = not before.alert.active and _is_at_earlier_step(before, finding)
        if has_come_back:
            known.began = before.alert.step if known.began is None else known.began
            message = f"{finding.alert.message}; it first came at step {known.began}"
            kept = structs.replace(finding, alert=structs.replace(finding.alert, message=message))
        known.finding = structs.replace(kept, quiet=finding.quiet)
        known.cleared = now
        return known if known.finding != before or not finding.alert.active else None


def _is_at_earlier_step(one: Finding, other: Finding) -> bool:
    return one.alert.step is not None and other.alert.step is not None and one.alert.step < other.alert.step


def _is_another(known: RaisedAlert, finding: Finding, now: float) -> bool:
    if finding.wait is not None:
        return now - known.time > finding.wait
    return not known.finding.alert.active and now - known.cleared > _SAME_ALERT_WITHIN * 4**known.episode


def duration(seconds: float) -> str:
    if seconds < 1:
        return f"{seconds * 1000:.3g} ms"
    if seconds >= 3 * 3600:
        return f"{seconds / 3600:.1f} h"
    return f"{seconds:.3g} s" if seconds < 180 else f"{seconds / 60:.0f} min"


def _with_activity(finding: Finding, active: bool) -> Finding:
    return structs.replace(finding, alert=structs.replace(finding.alert, active=active))
