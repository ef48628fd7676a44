"""Names, paths and batches, against the checks that MLflow itself makes."""

import json
from types import SimpleNamespace

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from ranklog_sidecar.backends.mlflow import layout, limits

PIECES = ["..", ".", "/", "../", "%2e%2e", "%2f", "\\", "#", "?", ";", ":", "\0", "a", "é" * 130, " ", "file:"]
names = st.lists(st.sampled_from(PIECES), min_size=1, max_size=8).map("".join)


@pytest.mark.heavy
@settings(derandomize=True, deadline=None, max_examples=300)
@given(names, names)
@example("../../../other", "_../../../other")
def test_any_key_gets_a_name_and_a_path_that_mlflow_takes_as_they_are_and_no_other_key_has(key, other):
    from mlflow.utils.uri import validate_path_is_safe
    from mlflow.utils.validation import _validate_metric

    _validate_metric(limits.name(key), 1.0, 1, 1)
    for path in (layout.text(key, 0, "").path, f"files/{limits.path(key)}"):
        assert validate_path_is_safe(path) == path
        assert max(len(part.encode()) for part in path.split("/")) <= 255
    if key != other:
        assert limits.name(key) != limits.name(other)
        assert limits.path(key) != limits.path(other)


def test_a_file_stores_names_are_the_same_for_the_next_exporter():
    keys = ["a", "a/b", "c/d", "c", "c/e"]
    first = limits.Names([], are_files=True)
    stored = [first.of(key) for key in keys]
    assert [name in keys for name in stored] == [True, False, True, False, True]
    later = limits.Names(stored, are_files=True)
    assert [later.of(key) for key in reversed(keys)] == stored[::-1]


@pytest.mark.parametrize(
    ("key", "value", "most"),
    [("é" * 250, 1.0, 1000), ("k", "✓" * 6000, 100), ("k", "", 100)],
    ids=["long keys", "long values", "short"],
)
def test_a_batch_keeps_within_mlflows_count_and_size(key, value, most):
    items = [SimpleNamespace(key=key, value=value, timestamp=10**12, step=step) for step in range(most * 5 // 2)]
    batches = list(limits.batches(items, most))
    assert [item for batch in batches for item in batch] == items
    assert all(0 < len(batch) <= most and len(json.dumps(batch, default=vars)) < 10**6 for batch in batches)
