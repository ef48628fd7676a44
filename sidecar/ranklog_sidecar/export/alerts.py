"""What the vendors are told of a run's alerts. Each may wake a person, so 64 silent ranks are one message."""

import itertools
from collections.abc import Iterator, Sequence

from ..backends.interface import AlertMessage
from ..model.detect.alerts import RaisedAlert

GATHERING = 2.0
"""How long an alert waits for others of its kind, and for a failure's cause to be known."""
_MOST_LINES = 5


def alert_messages(raised: Sequence[RaisedAlert]) -> Iterator[tuple[int, AlertMessage | None]]:
    """Each comes with the last alert that it deals with. It is None if none of those is worth telling."""
    for (kind, _), run in itertools.groupby(raised, lambda r: (r.finding.alert.kind, r.finding.level and r.number)):
        group = list(run)
        own = group[0].finding
        if own.level:
            text = own.alert.message.removeprefix(f"{own.title}: ")
            yield group[0].number, AlertMessage(kind, text, own.alert.step, own.title, own.level, own.wait)
            continue
        alerts = [each.finding.alert for each in group if not each.finding.quiet]
        lines = [alert.message for alert in alerts[:_MOST_LINES]]
        if len(alerts) > _MOST_LINES:
            lines.append(f"and {len(alerts) - _MOST_LINES} more")
        yield group[-1].number, AlertMessage(kind, "\n".join(lines), alerts[0].step) if alerts else None
