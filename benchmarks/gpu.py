"""What logging ten CUDA scalars on every step does to a transformer step of about 20 ms.

BENCH_DEVICE=cpu runs the same script where there is no GPU, which tests the script and measures nothing of CUDA.
"""

from __future__ import annotations

import os
import statistics
from collections.abc import Iterator

import torch

from benchmarks.report import Line
from benchmarks.trackers import OPEN, rig

MEASURE = """
import torch
device = sys.argv[1]
wait = torch.cuda.synchronize if device == "cuda" else lambda: None
ways = {
    "no logging": lambda data, step: None,
    "ranklog": ranklog.init("bench", backends=[], world_size=1).log,
    "`.item()`": lambda data, step: [value.item() for value in data.values()],
    "`wandb.log`": log,
}
width = 512 if device == "cuda" else 32
layer = torch.nn.TransformerEncoderLayer(width, 8, 4 * width, batch_first=True)
model = torch.nn.TransformerEncoder(layer, 6).to(device)
optimizer, keys, step = torch.optim.SGD(model.parameters(), 1e-4), [f"metric_{n}" for n in range(10)], 0

def milliseconds(way, batch, steps):
    global step
    x = torch.randn(batch, width // 2, width, device=device)
    wait()
    start = time.perf_counter()
    for step in range(step + 1, step + 1 + steps):
        losses = model(x).square().mean((0, 1))[:10]
        optimizer.zero_grad()
        losses.sum().backward()
        optimizer.step()
        ways[way](dict(zip(keys, losses)), step=step)
    wait()
    return (time.perf_counter() - start) / steps * 1000

batch = 1
milliseconds("no logging", batch, 10)
while milliseconds("no logging", batch, 5) < 18:
    batch += batch // 4 + 1
times = {way: [] for way in ways}
for _ in range(9):
    for way in ways:
        times[way].append(milliseconds(way, batch, 50))
json.dump(times, open("times", "w"))
os._exit(0)
"""


def measure() -> Iterator[Line]:
    device = os.environ.get("BENCH_DEVICE", "cuda")
    if device == "cuda" and not torch.cuda.is_available():
        yield Line("Ten CUDA scalars on every transformer step", "not run: there is no GPU")
        return
    with rig() as (lab, _, _):
        lab.python(OPEN["wandb"] + MEASURE, device).wait()
        steps = {way: statistics.median(times) for way, times in lab.load("times").items()}
    changes = {way: step / steps["no logging"] - 1 for way, step in steps.items()}
    peers = ", ".join(f"{way} {steps[way]:.2f} ms ({changes[way]:+.1%})" for way in steps if way != "ranklog")
    measure, ours = f"Ten {device} scalars on every transformer step", changes["ranklog"]
    yield Line(measure, f"{steps['ranklog']:.2f} ms", peers, f"{ours:+.1%}", "under 1%", ours < 0.01)
