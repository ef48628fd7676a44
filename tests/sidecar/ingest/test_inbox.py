from concurrent.futures import Future

from ranklog._contract.protocol import Batch
from ranklog._spool.reading import SEGMENT_SPAN
from ranklog_sidecar.ingest import inbox
from ranklog_sidecar.ingest.inbox import Inbox, QueuedRequest


def take(box, **segments):
    """Put a backlog for each writer with a segment, and a heartbeat for each with None."""
    for writer, segment in segments.items():
        box.put(
            QueuedRequest(
                Batch("run", writer, (segment or 0) * SEGMENT_SPAN, ends_segment=segment is not None), Future()
            )
        )
    return [task.request.writer for task in box.take(0, {}, 3)]


def test_a_backlog_that_is_ahead_waits_for_the_others_but_no_heartbeat_does(monkeypatch):
    monkeypatch.setattr(inbox, "_LONGEST_HOLD", 1000)
    box = Inbox()
    assert (take(box, ahead=5, behind=3, live=None), box.is_empty()) == (["behind", "live"], False)
    assert take(box, behind=4) == ["behind"]
    assert (take(box, behind=5), box.is_empty()) == (["ahead", "behind"], True)


def test_a_backlog_is_held_neither_for_long_nor_for_a_writer_that_has_gone(monkeypatch):
    box = Inbox()
    assert (take(box, ahead=50, behind=3), take(box)) == (["behind"], ["ahead"])
    assert take(box, ahead=51, behind=4) == ["behind"]
    monkeypatch.setattr(inbox, "_LONGEST_HOLD", 0)
    assert take(box, behind=5) == ["ahead", "behind"]
