"""What log(), config and summary take, and what they refuse."""

import pytest

import ranklog.testing


def test_torch_and_numpy_values_go_in_as_they_are_and_keep_their_value_at_the_call(lab):
    job = lab.python("""
        import decimal, enum, numpy as np, torch
        run = ranklog.init(id="r")
        tensor, array, nested = torch.tensor(1.5), np.array([2.5]), {"a": {"b": 1}, 7: 2}
        run.log({
            "tensor": tensor, "array": array, "nested": nested, "grad": torch.ones(1, 1, requires_grad=True) * 2,
            "bf16": torch.tensor(0.5, dtype=torch.bfloat16), "long": torch.tensor(2**40), "flag": torch.tensor(True),
            "f32": np.float32(0.25), "f64": np.float64(0.1), "f128": np.longdouble(3), "u8": np.uint8(200),
            "text": np.str_("hi"), "bool": False, "huge": 10**30, "decimal": decimal.Decimal("1.25"), "odd": "a\\udcff",
        }, step=torch.tensor(3), weight=np.int64(2))
        tensor += 100; array += 100; nested["a"]["b"] = 100
        report(run.latest())
    """).wait()
    assert job.reports == [
        {
            "tensor": 1.5,
            "array": 2.5,
            "nested/a/b": 1,
            "nested/7": 2,
            "grad": 2.0,
            "bf16": 0.5,
            "long": 2**40,
            "flag": 1,
            "f32": 0.25,
            "f64": 0.1,
            "f128": 3.0,
            "u8": 200,
            "text": "hi",
            "bool": 0,
            "huge": 10**30,
            "decimal": 1.25,
            "odd": "a\\udcff",
        }
    ]
    assert (lab.series("r", "tensor"), "dropped" in job.stderr) == ([(3, 1.5)], False)


def test_with_no_step_each_key_counts_up_by_itself(lab):
    lab.python("""
        run = ranklog.init(id="r")
        run.log({"a": 1.0})
        run.log({"a": 2.0, "b": 1.0})
        run.log({"a": 3.0}, step=10)
        run.log({"a": 4.0, "b": 2.0})
    """).wait()
    assert (lab.series("r", "a"), lab.series("r", "b")) == ([(0, 1), (1, 2), (10, 3), (11, 4)], [(0, 1), (1, 2)])


def test_an_unloggable_value_costs_its_key_only_with_one_warning(lab):
    lab.env["RANKLOG_MAX_KEYS_PER_CALL"] = "10000"
    job = lab.python("""
        import numpy as np
        class Hostile:
            shape = ()
            def item(self): raise RuntimeError("no")
        run, loop = ranklog.init(id="r"), {}
        loop["loop"] = loop
        for step in range(3):
            run.log({
                "good": step, "none": None, "vector": np.ones(3), "complex": 1j, "hostile": Hostile(), "vast": 10**400,
                "": 1, "k" * 1001: 1, "\\udcff": 1, "long": "x" * 65537, "loop": loop,
            }, step=step)
        run.log([1, 2])
        run.log({"good": 9}, step=1.5)
        run.log({"good": 9}, step=2**60)
        run.log({"good": 9.0}, step=2, weight=float("nan"))
        run.log({f"k{n}": 1.0 for n in range(10_005)}, step=0)
    """).wait()
    shown = lab.show("r")
    assert lab.series("r", "good") == [(0, 0), (1, 1), (2, 2)]
    assert len(shown["summary"]) == 10_001
    assert shown["dropped"] == {
        "unloggable": 13,
        "bad_key": 9,
        "too_large": 6,
        "too_deep": 3,
        "bad_step": 2,
        "bad_weight": 1,
        "too_many_keys": 5,
    }
    assert job.stderr.count("dropped 'vector': it has shape (3,)") == 1


def test_a_call_larger_than_a_frame_is_split_and_a_run_has_a_limit_of_keys(lab):
    source = """
        run = ranklog.init(id="r")
        run.log({f"k{n}": "x" * 20_000 for n in range(12)})
        run.config.update(small=1, big="x" * 300_000)
    """
    limits = {"FRAME_BYTES": 100_000, "KEYS_PER_RUN": 10, "CONFIG_BYTES": 200_000}
    lab.python(source, **{f"RANKLOG_MAX_{name}": value for name, value in limits.items()}).wait()
    shown = lab.show("r")
    assert (len(shown["summary"]), shown["config"]) == (10, {"small": 1})
    assert shown["dropped"] == {"too_many_keys": 2, "too_large": 1}


def test_strict_mode_raises_instead(lab):
    job = lab.python("ranklog.init().log({'x': None})", RANKLOG_STRICT=1).wait(1)
    assert "cannot log 'x': a NoneType is not a number" in job.stderr


def test_config_and_summary_are_dict_like_and_take_anything(lab):
    job = lab.python("""
        import argparse, dataclasses, enum, pathlib, numpy as np, pydantic
        @dataclasses.dataclass
        class Optimizer:
            betas: tuple = (0.9, 0.99)
        class Data(pydantic.BaseModel):
            root: pathlib.Path = pathlib.Path("/data")
        Kind = enum.Enum("Kind", {"A": "a"})
        arguments = argparse.Namespace(lr=np.float32(0.5), opt=Optimizer(), data=Data(), kind=Kind.A, tags={"b", "a"})
        run = ranklog.init(id="r", config=arguments)
        run.config.update({"thing": object(), "act": json.loads}, big=np.zeros((100, 100)))
        run.config.seed = 3
        ranklog.summary["best"] = np.array([1, 2])
        run.log({"best": 0, "loss": 1})
        report([run.config.seed, ranklog.config["opt"].betas, "lr" in run.config, run.config.get("nothing")])
    """).wait()
    assert job.reports == [[3, [0.9, 0.99], True, None]]
    shown = lab.show("r")
    assert shown["config"] == {
        "lr": 0.5,
        "opt": {"betas": [0.9, 0.99]},
        "data": {"root": "/data"},
        "kind": "a",
        "tags": ["a", "b"],
        "thing": "<object object>",
        "act": "json.loads",
        "big": "ndarray of shape (100, 100)",
        "seed": 3,
    }
    assert shown["summary"] == {"best": [1, 2], "loss": 1}


def test_an_omegaconf_is_resolved_as_far_as_it_can_be(lab):
    lab.python("""
        from omegaconf import OmegaConf
        config = OmegaConf.create({"lr": 0.1, "net": {"sizes": [1, 2], "lr": "${lr}"}})
        ranklog.init(id="r", config=config).config.update(OmegaConf.create({"broken": "${nowhere}", "unset": "???"}))
    """).wait()
    expected = {"lr": 0.1, "net": {"sizes": [1, 2], "lr": 0.1}, "broken": "${nowhere}", "unset": "???"}
    assert lab.show("r")["config"] == expected


def test_an_omegaconf_entry_that_cannot_be_resolved_costs_no_other():
    from omegaconf import OmegaConf

    def written(lr):
        loop = {"a": {"to": "${b}"}, "b": {"lr": lr, "bad": "${no}"}}
        return {"lr": 0.1, "out": "${hydra:run.dir}", "net": {"lr": lr, "rates": [lr, "${no}", "???"]}, **loop}

    config, expected = OmegaConf.create(written("${lr}")), written(0.1)
    expected["a"]["to"] = expected["b"]
    with ranklog.testing.capture() as runs:
        ranklog.init(config=config).config.update(rates=config.net.rates)
    assert runs[0].config == expected | {"rates": expected["net"]["rates"]}


def test_assigning_config_or_summary_records_it_or_says_why_not(lab):
    job = lab.python("""
        import cloudpickle, pickle
        ranklog.config = {"early": 1}
        report(ranklog.config)
        run = ranklog.init(id="r", config={"a": 1})
        ranklog.config, ranklog.summary = {"b": 2}, {"x": 1}
        run.config, run.summary = {"c": 3}, {"y": 2}
        ranklog.config.d = 4
        run.group = "late"
        report(pickle.loads(cloudpickle.dumps(lambda: ranklog.config.b))())
    """).wait()
    shown = lab.show("r")
    assert (shown["config"], shown["summary"]) == ({"a": 1, "b": 2, "c": 3, "d": 4}, {"x": 1, "y": 2})
    assert job.reports == [{"early": 1}, 2]
    assert all(words in job.stderr for words in ("ranklog.config is not recorded", "run.group records nothing"))


def test_values_after_finish_are_kept_and_do_not_reopen_the_run(lab):
    job = lab.python("run = ranklog.init(id='r')\nrun.log({'x': 1})\nrun.finish()\nrun.log({'x': 2})\n1 / 0").wait(1)
    assert "after finish()" in job.stderr
    assert (lab.series("r", "x"), lab.show("r")["state"], lab.show("r")["attempts"]) == (
        [(0, 1), (1, 2)],
        "finished",
        1,
    )


@pytest.mark.parametrize("how", ["argument", "variable"])
def test_a_disabled_run_takes_every_call_and_touches_nothing(lab, how):
    source = """
        import pickle
        with ranklog.init(config={"lr": 1}, mode=os.environ.get("MODE")) as run:
            run.define_metric("x", reduce="sum")
            pickle.loads(pickle.dumps(run)).log({"x": object()})
            run.summary["a"] = 1
            run.request_stop()
            report([run.config.lr, run.flush(), run.latest(), run.history("x"), run.rank, run.world_size])
    """
    job = lab.python(source, **{"MODE" if how == "argument" else "RANKLOG_MODE": "disabled"}).wait()
    assert (job.reports, job.stderr) == ([[1, True, {}, [], 0, 1]], "")
    assert (lab.home.path.exists(), lab.processes()) == (False, [])


def test_the_client_imports_nothing_heavy_and_installs_no_signal_handler(lab):
    job = lab.python("""
        import random
        state, handlers = random.getstate(), [signal.getsignal(number) for number in range(1, 32)]
        ranklog.init().log({"x": 1})
        report(sorted({"torch", "numpy", "httpx", "wandb", "comet_ml", "ranklog_sidecar", "psutil"} & set(sys.modules)))
        report([state == random.getstate(), handlers == [signal.getsignal(number) for number in range(1, 32)]])
    """).wait()
    assert job.reports == [[], [True, True]]
