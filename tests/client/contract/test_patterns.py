from fnmatch import fnmatchcase

from hypothesis import given
from hypothesis import strategies as st

from ranklog._contract.step_metrics import Patterns
from tests.support.properties import examples


@examples(1000)
@given(st.lists(st.text("ab*", max_size=6), unique=True), st.text("ab", max_size=6))
def test_patterns_match_as_in_a_shell(patterns, key):
    assert sorted(Patterns(patterns).matching(key)) == sorted(each for each in patterns if fnmatchcase(key, each))


def test_only_a_star_is_special():
    patterns = Patterns(["[ab]*", "?*", "*[x]*?"])
    assert [patterns.matching(key) for key in ("a", "[ab]/c", "1[x]2?")] == [[], ["[ab]*"], ["*[x]*?"]]
