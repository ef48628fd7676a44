"""The comparison behind `ranklog verify`."""

import math

from msgspec import structs

from ranklog._contract.protocol import Destination
from ranklog_sidecar.backends.reading import MEDIA, File, Value
from ranklog_sidecar.export.comparing import Comparison, by_key, compare_files, compare_values
from ranklog_sidecar.store.ledger import fingerprint
from ranklog_sidecar.store.progress import Progress, Proven


def progress(position=100, **tallies):
    made = Progress("uid", Destination(), position, proven=Proven(position, 2))
    for reason, (count, first, last) in tallies.items():
        made.ledger.tally(reason).add_values(count, first=first, last=last)
    return made


def non_zero(counts):
    return {kind: count for kind, count in structs.asdict(counts).items() if count}


def compare(expected, held, known=None, **options):
    """Both are (step, value) of one key. The n-th expected one is from entry n."""
    comparison = Comparison()
    compare_values(
        comparison,
        expected=by_key(Value("x", step, value, entry) for entry, (step, value) in enumerate(expected, 1)),
        held=by_key(Value("x", step, value) for step, value in held),
        progress=known or progress(),
        **options,
    )
    return non_zero(comparison.values)


def test_equal_values_agree_in_any_order_and_whatever_their_type():
    expected = list(enumerate([1, math.nan, -math.inf, "text", 2**60 + 1, MEDIA]))
    assert compare(expected, [*reversed(expected[1:]), (0, 1.0)]) == {"arrived": 6}
    assert compare([(0, 2**60 + 1), (1, "1")], [(0, 2**60), (1, 1)]) == {"different": 2}


def test_each_kind_of_difference_is_told_from_the_others():
    found = compare([(0, 0), (1, 1), (2, 2), (3, 3)], [(0, 0), (0, 0), (0, 0), (1, 1.5), (3, 3), (9, 9)])
    assert found == {"arrived": 2, "doubled": 2, "different": 1, "missing": 1, "from_elsewhere": 1}


def test_a_step_that_was_sent_twice_on_purpose_must_be_there_twice():
    assert compare([(0, 5), (0, 5)], [(0, 5), (0, 5)]) == {"arrived": 2}
    assert compare([(0, 5), (0, 5)], [(0, 5)]) == {"arrived": 1, "missing": 1}


def test_what_is_not_confirmed_yet_is_pending_unless_it_is_there():
    assert compare([(0, 0), (1, 1), (2, 2)], [(0, 0), (1, 1)], progress(position=1)) == {"arrived": 2, "pending": 1}


def test_the_ledger_explains_no_more_values_than_it_counted_and_none_outside_its_entries():
    expected = [(step, step) for step in range(6)]
    assert compare(expected, [], progress(why=(2, 2, 5))) == {"only_in_journal": 2, "missing": 4}
    assert compare(expected, expected[1:], progress(why=(2, 2, 5))) == {"arrived": 5, "missing": 1}
    assert compare(expected, expected[2:5], progress(wide=(2, 1, 6), narrow=(1, 1, 1)))["only_in_journal"] == 3


def test_either_of_two_equal_values_may_be_the_one_that_was_left_out():
    for entry in (1, 2):
        found = compare([(0, 5), (0, 5)], [(0, 5)], progress(why=(1, entry, entry)))
        assert found == {"arrived": 1, "only_in_journal": 1}


def test_a_sample_shows_what_is_wrong_in_it_and_nothing_as_missing():
    found = compare([(0, 0), (1, 1), (2, 2)], [(0, 0), (2, 7)], sampled={"x"})
    assert found == {"arrived": 1, "unchecked": 1, "different": 1}


def test_a_step_metric_may_be_repeated():
    assert compare([(0, 1)], [(0, 1), (0, 1), (3, 1)], step_metrics={"x"}) == {"arrived": 1}


def test_files_are_compared_by_name_and_content():
    known = progress()
    known.ledger.tally("why").files.add(4)
    known.ledger.tally("why").others.add(fingerprint("refused.png"))
    expected = [File("same", "a", 1), File("changed", "a", 2), File("new", "a", 3), File("left", "a", 4)]
    expected.append(File("refused.png"))
    found = []
    for is_done in (False, True):
        held = [File("same", "a"), File("changed", "b"), File("theirs")]
        compare_files(comparison := Comparison(), expected=expected, held=held, progress=known, is_done=is_done)
        found.append(non_zero(comparison.files))
    common = {"arrived": 1, "different": 1, "only_in_journal": 2}
    assert found == [common | {"pending": 1}, common | {"missing": 1}]
