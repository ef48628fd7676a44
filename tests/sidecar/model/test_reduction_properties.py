"""Reduction against exact arithmetic, and each quicker way against the plain one."""

import math
from fractions import Fraction

from hypothesis import given
from hypothesis import strategies as st

from ranklog_sidecar.model.columns import items
from ranklog_sidecar.model.columns.reducing import reduce_blocks
from ranklog_sidecar.model.reduce import Contribution, Origin, Point, Rules, reduce, reduce_steps
from tests.support.properties import examples

REDUCERS = st.sampled_from(["mean", "sum", "min", "max", "first"])
ORDINARY = st.floats(-1e100, 1e100) | st.integers(-(2**40), 2**40)
NUMBERS = ORDINARY | st.floats() | st.integers(-(2**62), 2**62)
WEIGHTS = st.sampled_from([1.0, 0.0, 0.3, 32.0])


def cell(pairs):
    return [Contribution(Origin(1, rank, False, ""), value, weight, 1.0) for rank, (value, weight) in enumerate(pairs)]


@st.composite
def grids(draw):
    """For each step, each rank's value and weight."""
    ranks, values = draw(st.integers(1, 5)), draw(st.sampled_from([ORDINARY, st.floats(-9, 9), NUMBERS]))
    step = st.lists(st.tuples(values, WEIGHTS), min_size=ranks, max_size=ranks)
    return draw(st.lists(step, min_size=1, max_size=6))


@examples(200)
@given(st.lists(st.tuples(ORDINARY, WEIGHTS.filter(bool)), min_size=1, max_size=8))
def test_a_mean_is_the_exact_one_but_for_rounding(pairs):
    total = sum(Fraction(weight) for _, weight in pairs)
    exact = sum(Fraction(value) * Fraction(weight) for value, weight in pairs) / total
    largest = max(abs(value) for value, _ in pairs)
    assert abs(Fraction(reduce(cell(pairs), "mean").value) - exact) <= 8 * math.ulp(largest)


@examples(200)
@given(st.lists(st.tuples(ORDINARY, WEIGHTS), min_size=1, max_size=8), st.data())
def test_which_rank_has_which_value_changes_no_mean_and_no_sum(pairs, data):
    shuffled = data.draw(st.permutations(pairs))
    for reducer in ("mean", "sum"):
        assert reduce(cell(pairs), reducer).value == reduce(cell(shuffled), reducer).value


@examples(300)
@given(grids(), REDUCERS)
def test_many_steps_at_a_time_give_the_plain_rows_to_the_bit(grid, reducer):
    sources = {rank: Origin(1, rank, False, "") for rank in range(len(grid[0]))}
    rules = Rules({"reduce:x": reducer})
    steps = {
        step: [Point(step, rank, step, 1.0, weight, {"x": value}, ("x",)) for rank, (value, weight) in enumerate(pairs)]
        for step, pairs in enumerate(grid)
    }
    plain = {step: reduce(cell(pairs), reducer) for step, pairs in enumerate(grid)}
    expected = {step: repr((row.value, row.low, row.high)) for step, row in plain.items()}

    columns = reduce_steps(steps, dict.fromkeys(steps, ("x",)), sources, rules)
    rows = (
        row for column in columns for row in zip(column.steps, column.values, column.lows, column.highs, strict=True)
    )
    assert {step: repr(tuple(row)) for step, *row in rows} == expected

    points = [point for at in steps.values() for point in at]
    blocks, taken = items.of_points(points)
    if len(taken) == len(points):
        for stretch in reduce_blocks(blocks, list(steps), ["x"], sources, rules, least=1):
            for step, row in items.rows(stretch.by_key["x"]):
                assert repr((row.value, row.low, row.high)) == expected[step]
