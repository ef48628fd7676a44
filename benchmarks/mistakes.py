"""Plants seeded DDP mistakes in real gloo jobs, beside as many sound ones.  python -m benchmarks.mistakes"""

from __future__ import annotations

import sys
from collections import Counter, defaultdict

from benchmarks.blame import new_lab
from tests.support import mistakes

OUTCOMES = ("named, with its cause", "named", "missed", "wrong rank", "no alert", "false alarm")
WANTED = mistakes.MISTAKEN | mistakes.MISTAKEN_IN_FRAMEWORKS
PLAIN = [*mistakes.MISTAKEN, *mistakes.SOUND]
IN_FRAMEWORKS = [*mistakes.MISTAKEN_IN_FRAMEWORKS, *mistakes.SOUND_IN_FRAMEWORKS]
ROUNDS = [(PLAIN, 2), (PLAIN, 4), (IN_FRAMEWORKS, 2), (IN_FRAMEWORKS, 3)]
"""The cases, and how many ranks they have."""

# The hooks are called by themselves, since a real step varies by far more than they cost.
COST = """
import torch, torch.distributed as dist
from torch import nn
from torch.optim import optimizer as module
from torch.utils.data import DataLoader
dist.init_process_group("gloo")
ranklog.init(id="job")
model = nn.parallel.DistributedDataParallel(nn.Sequential(*(nn.Linear(256, 256) for _ in range(100))))
optimizer = torch.optim.SGD(model.parameters(), 0.1)
model(torch.ones(256)).sum().backward()
model._lazy_init_ran = True
def steps(count):
    start = time.thread_time()
    for batch in DataLoader(range(count), None):
        model._pre_forward(batch)
        for hook in (*module._global_optimizer_pre_hooks.values(), *module._global_optimizer_post_hooks.values()):
            hook(optimizer, (), {})
    return (time.thread_time() - start) / count
steps(2048)
report(min(steps(4096) for _ in range(7)))
dist.barrier()
"""


def outcome_of(name: str, alerts: list[dict], odd_rank: int) -> str:
    if name not in WANTED:
        return "false alarm" if alerts else "no alert"
    kind, words = WANTED[name]
    if any(alert["kind"] != kind for alert in alerts):
        return "false alarm"
    if "." not in name and any(alert["rank"] not in (None, odd_rank) for alert in alerts):
        return "wrong rank"
    return "missed" if not alerts else "named, with its cause" if words in alerts[0]["message"] else "named"


def cost_per_step(capture: str) -> float:
    """The least of several tries, since the machine's noise only adds."""
    with new_lab() as lab:
        return float(min(min(lab.torchrun(COST, 2, RANKLOG_CAPTURE=capture).wait().reports) for _ in range(3)))


def main() -> None:
    counts: defaultdict[str, Counter[str]] = defaultdict(Counter)
    for seed, (names, size) in enumerate(ROUNDS, 2):
        with new_lab() as lab:
            mistakes.run(lab, names, size, seed)
            for name in names:
                alerts = mistakes.alerts_of(lab, f"{name}-{seed}")
                outcome = outcome_of(name, alerts, mistakes.odd_rank(seed, size))
                row = f"`{WANTED[name][0]}`" if name in WANTED else "Sound"
                counts[f"{row}, under the frameworks" if "." in name else row][outcome] += 1
                if outcome not in ("named, with its cause", "no alert"):
                    print(f"{name}, seed {seed}, {size} ranks: {outcome}: {alerts}", file=sys.stderr)
    print(f"| Job | {' | '.join(map(str.capitalize, OUTCOMES))} |\n{'|---' * (len(OUTCOMES) + 1)}|")
    for row, count in counts.items():
        print(f"| {row} | {' | '.join(str(count[outcome] or '') for outcome in OUTCOMES)} |")
    added = cost_per_step("training") - cost_per_step("none")
    print(f"\nComparing a model of 200 parameters adds {added * 1e6:.0f} µs to a step")


if __name__ == "__main__":
    main()
