import signal

import pytest

from tests.support.lab import source_of


def test_a_value_that_lands_late_keeps_its_place_among_the_calls(lab):
    """The order is checked with a transfer that the test holds back; the CUDA calls are not involved."""
    job = lab.python("""
        from ranklog._log import cuda as _cuda, values as _values
        class Slow(float): pass
        class Held:
            def __init__(self, values): self.values = {key: float(value) for key, value in values.items()}
            def result(self): return self.values if os.path.exists("landed") else None
        _values.is_on_device, _cuda.check, _cuda.Transfer = lambda v: type(v) is Slow, lambda v: None, Held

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
    assert (job.reports, "a tensor on meta, which has a shape but no value" in job.stderr) == ([{"b": 1}], True)


def test_a_tensor_on_another_kind_of_device_is_read_at_once(lab):
    """torch's lazy device is the one that XLA is built on, and needs no hardware."""
    job = lab.python("""
        import torch, torch._lazy.ts_backend
        torch._lazy.ts_backend.init()
        two = torch.ones((), device="lazy") * 2
        run = ranklog.init(id="r", config={"lr": two / 4})
        run.log({"loss": two * 4, "nested": {"n": two.long().reshape(1)}}, step=two.long(), weight=two)
        run.summary["best"] = two
        report([two.device.type, run.history("loss"), run.latest()["nested/n"]])
    """).wait()
    shown = lab.show("r")
    assert job.reports == [["lazy", [[2, 8]], 2]]
    assert (shown["dropped"], shown["config"], shown["summary"]["best"]) == ({}, {"lr": 0.5}, 2)


def test_a_transfer_gathers_once_for_each_dtype_and_reads_no_value_until_its_event_is_done(lab):
    """Real torch on CPU tensors. Pinning, streams and events are replaced, so this says nothing of CUDA itself."""
    job = lab.python(source_of("device_values")).wait()
    values = {"loss": 2, "half": 0.5, "n": 2**53 + 1, "flag": 1, "lr": 0.25, "host": 1}
    assert job.reports == [[4, 4, 0], False, values]
    assert "a CUDA graph is being captured; log the graph's output after each replay" in job.stderr
    assert lab.show("r")["dropped"] == {"capture": 1}


@pytest.mark.parametrize(("number", "kept"), [(signal.SIGKILL, 100), (signal.SIGTERM, 110)])
def test_values_that_have_reached_the_host_survive_and_their_buffers_go_round(lab, number, kept):
    job = lab.python(source_of("device_values_until_killed"), int(number)).wait(-number)
    assert (job.reports, lab.series("r", "loss")) == ([[10, True]], [(step, step) for step in range(kept)])


def test_a_hook_of_watch_never_raises_into_training(lab):
    job = lab.python("""
        import torch
        torch.use_deterministic_algorithms(True)
        run, model = ranklog.init(id="r"), torch.nn.Linear(4, 1)
        run.watch(model, log="all", log_freq=1)
        model(torch.arange(4.0)).backward()
        torch.Tensor.histc = None
        model(torch.arange(4.0)).backward()
        report([model.bias.grad.item(), len(run.history("gradients/weight"))])
    """).wait()
    assert (job.reports, job.stderr.count("watch() has left out")) == ([[2, 1]], 1)


def test_cuda_tensors_are_logged_with_no_synchronisation_from_any_stream_and_beside_a_capture(lab):
    job = lab.python("""
        import torch
        if not torch.cuda.is_available():
            sys.exit()
        run, loss, count = ranklog.init(), torch.ones((), device="cuda"), torch.ones(1, device="cuda", dtype=torch.long)
        side, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        torch.cuda.set_sync_debug_mode("error")
        for step in range(3):
            run.log({"loss": loss, "count": count}, step=step)
            loss += 1
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            torch.cuda._sleep(10**8)
            run.log({"loss": loss.half() * 10}, step=3)
        torch.cuda.set_sync_debug_mode("default")
        with torch.cuda.graph(graph):
            run.log({"loss": loss * 2}, step=4)
            time.sleep(1)  # the sender polls the earlier events meanwhile
        graph.replay()
        report([run.history("loss"), run.latest()["count"]])
    """).wait()
    if not job.reports:
        pytest.skip("there is no GPU")
    assert job.reports == [[[[0, 1], [1, 2], [2, 3], [3, 40]], 1]]
    assert "a CUDA graph is being captured" in job.stderr
