"""Gathers what the ranks tell of their training, until all of a group have told of the same moment."""

from collections.abc import Hashable, Iterator, Sequence
from typing import Any

from cachetools import LRUCache

from ranklog._contract.training import Evidence, Look, Pass
from ranklog._contract.views import Alert

from ...model.detect import diverged, samples
from ...model.detect.alerts import Finding, RaisedAlert
from ...model.detect.diverged import Agreement, Mistake
from ...model.roster import Roster
from ...model.writer import Writer

_MOST_WAITING = 128
_MOST_MODELS = 1024
_MOST_ALERTS = 16


class Mistakes:
    """Finds a run's training mistakes. A restart of the daemon loses only the looks that were waiting for a rank."""

    def __init__(self) -> None:
        self._waiting = LRUCache[Hashable, dict[int, Any]](_MOST_WAITING)
        self._agreements = LRUCache[Hashable, Agreement](_MOST_MODELS)
        self._last_passes = LRUCache[Hashable, Pass](_MOST_MODELS)
        self._found: dict[tuple[str, str], Finding] = {}

    def receive(self, writer: Writer, attempt: int, evidence: Evidence) -> None:
        if writer.hello.role != "rank" or writer.hello.rank != evidence.rank:
            return
        if isinstance(evidence, Look):
            self._receive_look(attempt, evidence)
        else:
            self._receive_pass(attempt, evidence)

    def findings(self, roster: Roster, active: Sequence[RaisedAlert]) -> Iterator[Finding]:
        """Yield this attempt's mistakes. Once found, each stands for the rest of the attempt."""
        known = self._found | {raised.finding.identity: raised.finding for raised in active}
        of_this_attempt = f"{len(roster.attempts)}/"
        self._found = {key: each for key, each in known.items() if each.subject.startswith(of_this_attempt)}
        yield from self._found.values()

    def _receive_look(self, attempt: int, look: Look) -> None:
        if looks := self._gathered((attempt, look.replicas, look.moment), look):
            earlier = self._agreements.setdefault((attempt, look.replicas), Agreement())
            self._note("diverged", f"{attempt}/{look.replicas.name}", diverged.compare(looks, earlier))
            earlier.note(looks)

    def _receive_pass(self, attempt: int, one: Pass) -> None:
        if passes := self._gathered((attempt, one.replicas, one.line, one.number), one):
            subject = f"{attempt}/{one.line}"
            self._note("same_data", subject, samples.same_data(passes))
            if before := self._last_passes.get((subject, one.replicas)):
                self._note("same_order", subject, samples.same_order(before, passes[0]))
            self._last_passes[subject, one.replicas] = passes[0]

    def _gathered(self, occasion: Hashable, evidence: Evidence) -> list[Any]:
        """Add one rank's evidence. Return that of all replicas, by rank, once all have come, and until then nothing."""
        by_rank = self._waiting.setdefault(occasion, {})
        by_rank[evidence.rank] = evidence
        if len(by_rank) < evidence.replicas.size:
            return []
        del self._waiting[occasion]
        return [by_rank[rank] for rank in sorted(by_rank)]

    def _note(self, kind: str, subject: str, mistake: Mistake | None) -> None:
        if mistake and len(self._found) < _MOST_ALERTS:
            rank = mistake.ranks[0] if kind == "diverged" and mistake.ranks else None
            finding = Finding(subject, Alert(kind, rank, None, mistake.message), ranks=mistake.ranks)
            self._found.setdefault(finding.identity, finding)
