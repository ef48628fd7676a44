"""Whatever numbers go into a journal's blocks come out again, to the bit."""

import contextlib
import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ranklog_sidecar.model.columns import items
from ranklog_sidecar.model.reduce import Point
from ranklog_sidecar.store.journal import FIRST_STEP, LAST_STEP
from tests.support.properties import examples
from tests.support.wire import Bench

# Packing chooses a form for each line, so a line's numbers are of one kind more often than not.
KINDS = [st.floats(), st.floats(width=32), st.integers(-300, 300), st.integers(1 - 2**53, 2**53 - 1), st.just(0.1)]
LINES = st.sampled_from([*KINDS, st.one_of(KINDS)])


@st.composite
def calls(draw):
    lines = draw(st.dictionaries(st.text(min_size=1, max_size=3), LINES, min_size=1, max_size=3))
    steps = sorted(draw(st.sets(st.integers(-(2**40), 2**40) | st.integers(0, 50), min_size=1, max_size=30)))
    times, weights = st.floats(0, 2e9), st.sampled_from([1.0, 0.3])
    return [
        Point(step, 1, serial, draw(times), draw(weights), {key: draw(lines[key]) for key in lines}, tuple(lines))
        for serial, step in enumerate(steps)
    ]


def described(points):
    return [repr((point.step, point.serial, point.time, point.weight, dict(point.data))) for point in points]


@examples(100)
@given(calls())
def test_points_come_out_of_their_blocks_as_they_went_in(points):
    blocks, taken = items.of_points(points)
    assert taken == points
    with (
        tempfile.TemporaryDirectory() as folder,
        contextlib.closing(Bench(Path(folder, "journal.db")).journal) as journal,
    ):
        with journal.transaction():
            journal.point_blocks.add(blocks)
        stored = journal.point_blocks.within(FIRST_STEP, LAST_STEP)
        assert described(point for block in stored for point in items.points(block)) == described(points)
