import pytest


@pytest.mark.heavy
def test_torch_compile_does_not_trace_into_logging(lab):
    job = lab.python("""
        run = ranklog.init(id="r")
        import torch  # after init(), which then cannot tell it
        assert run.flush(200)

        def step(x):
            run.log({"y": (y := (x * 2).sum())})
            ranklog.log({"z": y})
            run.summary["y"] = y
            return y.sin()

        compiled = torch.compile(step, backend="eager")
        for number in range(3):
            compiled(torch.ones(3) * number)
        report([torch._dynamo.utils.counters["frames"]["total"], run.history("y"), run.history("z")])
    """).wait()
    ((frames, *series),) = job.reports
    assert series == [[[0, 0], [1, 6], [2, 12]]] * 2
    assert (frames, job.stderr.count("\n")) == (4, 1)  # the function, and its rest after each call
