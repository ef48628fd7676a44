"""A number that is spread over the ranks has a row only once it is whole."""

import math

import pytest

from ranklog._contract.records import Part, Parts
from ranklog_sidecar.model import parts
from tests.support.wire import Stream


def norm(stream, step, value):
    return stream.add(Parts, step, {"norm": Part(value, "norm", stream.hello.rank, 2, 2.0)})


def test_a_part_is_never_read_or_sent_as_the_whole_and_a_late_one_completes_it(bench):
    first, second = Stream(0, 2), Stream(1, 2)
    bench.send(norm(first, 0, 3.0), norm(second, 0, 4.0))
    bench.send(norm(first, 1, 6.0))
    assert (bench.rows(), bench.reader.latest) == ([(0, 5.0, 2)], {"norm": 5.0})
    assert bench.rows("norm", rank=0) == [(0, 3.0, 1), (1, 6.0, 1)]

    bench.send(first, second, after=100).send(first, second, after=100)
    assert (bench.exported(), bench.state.gaps.incomplete) == ([(0, {"norm": 5.0})], 1)
    bench.restart()
    bench.send(norm(second, 1, 8.0).end(), first.end())
    assert (bench.exported()[1:], bench.state.gaps.incomplete) == ([(1, {"norm": 10.0})], 0)


def test_the_rank_whose_part_is_nan_is_named(bench):
    bench.send(norm(Stream(0, 2), 0, 3.0), norm(Stream(1, 2), 0, math.nan))
    assert (math.isnan(bench.reader.latest["norm"]), bench.alerts()) == (True, [("non_finite", 1, True)])


@pytest.mark.parametrize(
    ("norms", "order", "whole"),
    [
        ([3e200, 4e200], 2, 5e200),
        ([3e-200, 4e-200], 2, 5e-200),
        ([0, 0], 2, 0),
        ([1, math.inf], 2, math.inf),
        ([1, 1], 1e-9, math.inf),
    ],
)
def test_a_norm_neither_overflows_nor_vanishes(norms, order, whole):
    assert parts.norm(norms, order) == pytest.approx(whole, rel=1e-15, abs=0)
