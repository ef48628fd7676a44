import collections
import enum
import random
import types

import numpy as np
import pytest

from ranklog._contract import records
from ranklog._contract.limits import Limits
from ranklog._log.encoder import Encoder
from ranklog._log.output import Output


class Key(str, enum.Enum):
    a = "a"


KEYS = ["a", "a", "a", "b", "b", "c", "n/a", Key.a, np.str_("b"), 1, ""]
ODD = [True, 7, 2**64, -(2**63), "text", None, np.float32(0.5), np.ones(1), np.ones(2), np.longdouble(1), 1j, {}]


class Taken:
    """An encoder, and what it has written for each key and step."""

    def __init__(self):
        self.values = {}
        writer = types.SimpleNamespace(spool=self, world_size=1, save_status=lambda: None, name_dropped=lambda *_: None)
        self.output = Output(lambda: writer, Limits(keys_per_call=3, nesting=2), strict=False)
        self.output.writer = writer
        self.encoder = Encoder(self.output)

    def append(self, payload):
        record = records.decode(payload)
        self.values |= {
            (key, record.step): (repr(value), record.weight, record.counted) for key, value in record.data.items()
        }


@pytest.mark.parametrize("seed", range(5))
def test_the_quick_path_records_and_drops_exactly_what_the_thorough_one_does(seed):
    draw, quick, thorough = random.Random(seed), Taken(), Taken()
    keys = ["a"]
    for _ in range(2000):
        if draw.random() < 0.3:
            keys = draw.sample(KEYS, draw.randrange(5))
        data = {key: draw.choice(ODD) if draw.random() < 0.1 else draw.random() for key in keys}
        if draw.random() < 0.1:
            data["n"] = {"a": draw.choice([1.5, 2, {"deep": 1.0}])}
        step = draw.choice([None, None, None, draw.randrange(-5, 500), draw.choice([2**60, 2.0, True, "x"])])
        weight = draw.choice([1.0, 1.0, 32, draw.choice([-1.0, float("nan"), np.float32(2), 10**20, 10**400])])
        commit = draw.random() < 0.95
        quick.encoder.log(data, step, weight, commit)
        thorough.encoder.log(collections.UserDict(data), step, weight, commit)
        assert (quick.values, quick.output.dropped) == (thorough.values, thorough.output.dropped), data
