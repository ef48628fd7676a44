import pytest


def test_a_value_that_lands_late_keeps_its_place_among_the_calls(lab):
    """The order is checked with a transfer that the test holds back; the CUDA calls are not involved."""
    job = lab.python("""
        from ranklog import _device, _values
        class Slow(float): pass
        class Held:
            def __init__(self, values): self.values = {key: float(value) for key, value in values.items()}
            def result(self): return self.values if os.path.exists("landed") else None
        _values.is_on_device, _device.check, _device.Transfer = lambda v: type(v) is Slow, lambda v: None, Held

        run = ranklog.init(id="r")
        run.log({"replaced": Slow(1), "kept": Slow(2), "host": 3.0}, step=0)
        run.log({"replaced": 4.0}, step=0)
        run.log({"weighted": 5.0}, step=0, weight=Slow(2))
        report(run.flush(0.3))
        touch("landed")
        report(run.latest())
    """).wait()
    assert job.reports == [False, {"replaced": 4, "kept": 2, "host": 3, "weighted": 5}]


def test_a_tensor_that_cannot_be_read_costs_its_key(lab):
    source = (
        "import torch\nranklog.init().log(dict(a=torch.ones((), device='meta'), b=1))\nreport(ranklog.run.latest())"
    )
    job = lab.python(source).wait()
    assert (job.reports, "a tensor on meta" in job.stderr) == ([{"b": 1}], True)


def test_cuda_tensors_are_logged_with_no_synchronisation(lab):
    job = lab.python("""
        import torch
        if not torch.cuda.is_available():
            sys.exit()
        run, loss, count = ranklog.init(), torch.ones((), device="cuda"), torch.ones(1, device="cuda", dtype=torch.long)
        torch.cuda.set_sync_debug_mode("error")
        for step in range(3):
            run.log({"loss": loss, "count": count}, step=step)
            loss += 1
        report([run.history("loss"), run.latest()["count"]])
    """).wait()
    if not job.reports:
        pytest.skip("there is no GPU")
    assert job.reports == [[[[0, 1], [1, 2], [2, 3]], 1]]
