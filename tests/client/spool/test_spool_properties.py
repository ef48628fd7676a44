"""A spool gives back its records, whatever their bytes, the size of the reads, and the damage to others."""

import tempfile
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from ranklog._base import Home
from ranklog._contract.records import MARKER, frame, salt_of, scan
from ranklog._spool.reading import FORMAT, SEGMENT_SPAN, Header, Secrets, Spool
from ranklog._spool.writing import OwnSpool
from tests.support.properties import examples
from tests.support.wire import Stream

BYTES = st.lists(st.binary(min_size=1, max_size=40) | st.just(MARKER), min_size=1, max_size=4).map(b"".join)
SPLICES = st.lists(st.tuples(st.integers(0, 2000), BYTES, st.booleans()), min_size=1, max_size=4)


def read_whole(spool, salt, most):
    position, found = 0, []
    while True:
        chunk = spool.read(position, most)
        scanned = scan(chunk.data, salt, ends_segment=chunk.ends_segment)
        found += scanned.payloads
        if chunk.drained:
            return found
        next_segment = (position // SEGMENT_SPAN + 1) * SEGMENT_SPAN
        position = next_segment if chunk.ends_segment else position + scanned.consumed


@examples(60)
@given(st.lists(BYTES, min_size=1, max_size=40), st.integers(200, 3000), st.booleans())
def test_a_dead_writers_records_are_read_in_order_across_segments(payloads, most, is_torn):
    hello = Stream().hello
    with tempfile.TemporaryDirectory() as folder:
        home = Home(Path(folder)).prepare()
        own = OwnSpool(home, Header(FORMAT, hello), Secrets(), cap=2**30)
        own._segment_bytes = 300
        for payload in payloads:
            own.append(payload)
        if is_torn:
            own._file.write(frame(b"cut short by a kill", salt_of(hello.writer))[:-3])
        own._close_files()
        assert read_whole(Spool(home, own.path), salt_of(hello.writer), most) == payloads


@examples(500)
@given(st.lists(BYTES, min_size=1, max_size=12), SPLICES)
def test_damage_invents_no_record_and_costs_no_intact_one(contents, splices):
    payloads = [bytes([number]) + content for number, content in enumerate(contents)]
    data = bytearray(b"".join(frame(payload, 7) for payload in payloads))
    for place, noise, overwrites in splices:
        start = place % (len(data) + 1)
        data[start : start + len(noise) if overwrites else start] = noise
    intact = [payload for payload in payloads if frame(payload, 7) in data]
    assert scan(bytes(data), 7, ends_segment=True).payloads == intact
