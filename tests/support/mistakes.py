"""The cases of `mistaken_job.py`, each with the alert that it deserves. The tests and a benchmark share them."""

import json
import random
from pathlib import Path

from ranklog._contract.views import MISTAKES

SCRIPT = Path(__file__).with_name("mistaken_job.py")
BYPASSED, RATES = "goes around the DDP wrapper", "learning rates differ"
MISTAKEN = {
    "Bypass": ("diverged", BYPASSED),
    "LateBypass": ("diverged", BYPASSED),
    "OneClips": ("diverged", "only some ranks clip"),
    "CompiledOneClips": ("diverged", "only some ranks clip"),
    "OneSteps": ("diverged", "different numbers of optimizer steps"),
    "OneSkipsAStep": ("diverged", "different numbers of optimizer steps"),
    "OneChangesItsRate": ("diverged", RATES),
    "HsdpOneChangesItsRate": ("diverged", RATES),
    "OutsideTheWrapper": ("diverged", "outside the DDP wrapper"),
    "Thawed": ("diverged", "It was frozen"),
    "UnsyncedLastStep": ("diverged", "`no_sync` alone"),
    "NoSamplerWithAMaskAndTwoSteps": ("same_data", "the same batches"),
    "OneLoads": ("diverged", "before the first optimizer step"),
    "BitFlip": ("diverged", "faulty memory"),
    "NoSampler": ("same_data", "the same batches"),
    "NoSamplerWithWorkers": ("same_data", "sampler=DistributedSampler(dataset)"),
    "EachShufflesAll": ("same_data", "overlapping samples"),
    "SamplerSeededByRank": ("same_data", "different seeds"),
    "SamplerOfRankZero": ("same_data", "its global rank"),
    "UnsharedStream": ("same_data", "`__iter__`"),
    "NoSetEpoch": ("same_order", "set_epoch"),
    "NewSamplerEachEpoch": ("same_order", "set_epoch"),
}
SOUND = [
    "Plain", "Accumulation", "BatchNorm", "Fsdp", "Hsdp", "Zero", "Join", "Ignored", "LocalSgd", "EachTakesItsRows",
    "SharedValidation", "ValidationAtEachStep", "RankZeroEvaluates", "SeveralModels", "ShardedHead", "OwnDatasets",
    "SharedStream", "WithReplacement", "Unshuffled", "Sam", "Compiled", "PostLocalSgd", "PeersShareABatch",
    "LocalSgdAfterAWarmUp", "NewDataEachEpoch", "OwnBatchSampler", "EachTakesItsRowsOfASquare",
]  # fmt: skip
FRAMEWORKS = "lightning", "transformers", "accelerate"
MISTAKEN_IN_FRAMEWORKS = {
    f"{framework}.{name}": MISTAKEN[name]
    for framework in FRAMEWORKS
    for name in ("NoSampler", "OneClips", "OneChangesItsRate" if framework == "lightning" else "Bypass")
}
SOUND_IN_FRAMEWORKS = [f"{framework}.{name}" for framework in FRAMEWORKS for name in ("Plain", "Accumulation")]
BYPASSING = """
    import torch, torch.distributed as dist
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 1))
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    for step in range(4):
        model.module(torch.ones(4) * dist.get_rank()).sum().backward()
        optimizer.step()
    dist.barrier()
"""


def run(lab, names, size, seed, **env):
    """A mesh's groups outlive their case and would excuse the same data in the next, so such cases come last."""
    names = sorted(names, key=lambda name: name.startswith(("Hsdp", "Fsdp", "PeersShare")))
    script = SCRIPT.with_name("mistaken_frameworks.py") if "." in names[0] else SCRIPT
    lab.torchrun(script, size, PLAN=json.dumps([(name, seed) for name in names]), **env).wait()


def alerts_of(lab, run):
    return [alert for alert in lab.show(run)["alerts"] if alert["kind"] in MISTAKES]


def odd_rank(seed, size):
    return random.Random(seed).randrange(size)
