"""What one run's texts, configs and definitions may cost the daemon."""

import fnmatch
import random

import msgspec
import pytest

from ranklog._base import UnloggableError
from ranklog._contract import checks
from ranklog._contract.limits import Limits
from ranklog._contract.step_metrics import Patterns
from ranklog_sidecar.model.containers import has_more_containers
from tests.support.wire import Stream


@pytest.mark.parametrize("key", ["text", None])
@pytest.mark.parametrize(("world_size", "rank"), [(1, None), (2, None), (1, 0)], ids=["closed", "open", "own"])
def test_a_page_of_long_texts_is_bounded_in_bytes(bench, key, world_size, rank):
    stream = Stream(0, world_size)
    for step in range(100):
        stream.log(step, text=f"{step:60000}")
    reader = bench.send(stream).reader
    assert 30 < len(reader.page(key, rank, None).rows) < 40
    assert [int(row.value) for row in reader.history(key, rank)] == list(range(100))


def test_a_config_of_very_many_lists_is_refused_before_it_is_made(bench):
    lists = [[] for _ in range(checks.MOST_CONTAINERS + 1)]
    with pytest.raises(UnloggableError, match="RANKLOG_MAX_CONFIG_BYTES"):
        checks.checked_setting(lists, Limits())
    text = "\u0410\u0411" * checks.MOST_CONTAINERS  # its bytes look like those that open a list
    bench.send(Stream(0, 1).config(lists=lists).config(text=text))
    assert (bench.reader.config(), bench.journal.writers()[0].refused) == ({"text": text}, {"too_large": 1})


def test_containers_are_counted_among_every_other_kind_of_value():
    others = [0x90, 0x9090, 0x90909090, 2**63 + 0x90, -112, 1.5, None, "\u0410" * 9, "\u0410" * 99, "\u0410" * 999]
    others += [b"\x90" * 70_000, msgspec.msgpack.Ext(1, b"\x90" * 4), msgspec.msgpack.Ext(1, b"\x90" * 5)]
    data = msgspec.msgpack.encode([[each, {"a": each}] for each in others * 2])
    count = 1 + 4 * len(others)
    assert (has_more_containers(data, count), has_more_containers(data, count - 1)) == (False, True)


def test_a_changed_config_and_a_new_attempt_are_never_answered_from_memory(bench):
    rank = Stream(0, 1).config(lr=1)
    assert bench.send(rank).reader.config() == {"lr": 1}
    assert bench.send(rank.config(lr=2).end()).reader.config() == {"lr": 2}
    assert bench.send(Stream(0, 1, started=99.0).config(lr=3)).reader.config() == {"lr": 3}


def test_patterns_are_found_by_their_ends_as_by_trying_each():
    rng = random.Random(0)
    patterns = {"".join(rng.choices("ab*", k=rng.randint(1, 5))) for _ in range(200)}
    index = Patterns(patterns)
    for key in ("".join(rng.choices("ab", k=rng.randint(1, 6))) for _ in range(200)):
        tried = [pattern for pattern in patterns if fnmatch.fnmatchcase(key, pattern)]
        assert index.matching(key) == sorted(tried, key=lambda p: ("*" not in p, len(p.replace("*", "")), p))
