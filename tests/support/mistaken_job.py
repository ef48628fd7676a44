"""A real data-parallel job, sound or with a planted mistake. PLAN names its cases, which each train a new model.

Each case is a run. Its ranks share their processes, since starting torch takes longer than a case.
"""

import contextlib
import hashlib
import json
import os
import random
import weakref
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, IterableDataset, RandomSampler, TensorDataset

import ranklog

STEPS_AN_EPOCH, BATCH = 12, 8


class Stream(IterableDataset):
    def __init__(self, data, first=0, stride=1):
        self.data, self.first, self.stride = data, first, stride

    def __iter__(self):
        return (self.data[index] for index in range(self.first, len(self.data), self.stride))


class Job:
    """A sound one. Each case changes what it must."""

    epochs, workers = 3, 0

    def __init__(self, seed):
        self.rank, self.size, self.seed = dist.get_rank(), dist.get_world_size(), seed
        chance = random.Random(seed)
        self.is_odd, self.when = self.rank == chance.randrange(self.size), chance.randrange(1, 14)
        self.width, self.step = chance.choice((16, 48, 96)), 0
        self.kind = chance.choice((torch.optim.SGD, torch.optim.AdamW))
        torch.manual_seed(seed)
        count = STEPS_AN_EPOCH * BATCH * self.size - chance.randrange(3)  # the sampler pads it
        self.data = TensorDataset(torch.randn(count, 10), torch.randn(count, 1))
        self.net = self.make_net()
        self.model = self.wrap()
        self.optimizer = self.make_optimizer()
        self.sampler = None
        self.loader = self.make_loader()

    def make_net(self):
        return nn.Sequential(nn.Linear(10, self.width), nn.Tanh(), nn.Linear(self.width, 1))

    def wrap(self):
        return DistributedDataParallel(self.net)

    def make_optimizer(self, *more):
        return self.kind([*self.net.parameters(), *more], lr=0.01)

    def make_loader(self, **settings):
        self.sampler = DistributedSampler(self.data, **settings)
        return DataLoader(self.data, BATCH, sampler=self.sampler, num_workers=self.workers)

    def train(self):
        for epoch in range(self.epochs):
            self.begin_epoch(epoch)
            for x, y in self.loader:  # the loop
                self.step += 1
                self.learn(x, y)

    def begin_epoch(self, epoch):
        if self.sampler:
            self.sampler.set_epoch(epoch)

    def learn(self, x, y):
        self.optimizer.zero_grad()
        self.loss(x, y).backward()
        self.update()

    def loss(self, x, y):
        return (self.model(x) - y).square().mean()

    def update(self):
        self.optimizer.step()


# Replicas that diverge.


class Bypass(Job):
    def loss(self, x, y):
        return (self.model.module(x) - y).square().mean()


class LateBypass(Job):
    def loss(self, x, y):
        return ((self.model.module if self.step > self.when else self.model)(x) - y).square().mean()


class OneClips(Job):
    def update(self):
        if self.is_odd:
            nn.utils.clip_grad_norm_(self.net.parameters(), 0.01 * self.step)
        self.optimizer.step()


class OneSteps(Job):
    def update(self):
        if self.is_odd:
            self.optimizer.step()


class OneSkipsAStep(Job):
    def update(self):
        if not (self.is_odd and self.step == self.when):
            self.optimizer.step()


class OneChangesItsRate(Job):
    def update(self):
        if self.is_odd and self.step == self.when:
            self.optimizer.param_groups[0]["lr"] /= 10
        self.optimizer.step()


class OutsideTheWrapper(Job):
    def make_optimizer(self):
        self.head = nn.Linear(1, 1)
        return super().make_optimizer(*self.head.parameters())

    def loss(self, x, y):
        return (self.head(self.model(x)) - y).square().mean()


class Thawed(Job):
    def wrap(self):
        self.net[0].requires_grad_(False)
        model = super().wrap()
        self.net[0].requires_grad_(True)
        return model


class UnsyncedLastStep(Job):
    def learn(self, x, y):
        place = (self.step - 1) % STEPS_AN_EPOCH + 1
        with self.model.no_sync() if place % 5 else contextlib.nullcontext():
            self.loss(x, y).backward()
        if place % 5 == 0 or place == STEPS_AN_EPOCH:
            self.optimizer.step()
            self.optimizer.zero_grad()


class OneLoads(Job):
    def wrap(self):
        model = super().wrap()
        if self.is_odd:
            self.net.load_state_dict({name: 2 * value for name, value in self.net.state_dict().items()})
        return model


class BitFlip(Job):
    """In an element that no sample holds, so only the sweep can find it."""

    epochs = 22

    def make_net(self):
        return nn.Sequential(nn.Linear(10, 400), nn.Tanh(), nn.Linear(400, 1))

    def update(self):
        self.optimizer.step()
        if self.is_odd and self.step == self.when:
            self.net[0].weight.data.view(-1).view(torch.int32)[3 * self.when + 1] ^= 1 << 20


class Hsdp(Job):
    def wrap(self):
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        shards = 2 if self.size == 4 else 1
        mesh = init_device_mesh("cpu", (self.size // shards, shards), mesh_dim_names=("replicate", "shard"))
        return fully_shard(self.net, mesh=mesh)


class HsdpOneChangesItsRate(Hsdp, OneChangesItsRate):
    pass


# Ranks with the same data, and epochs in the same order.


class NoSampler(Job):
    def make_loader(self):
        return DataLoader(self.data, BATCH * self.size, shuffle=self.seed % 2 == 0, num_workers=self.workers)


class NoSamplerWithWorkers(NoSampler):
    workers = 1


class NoSamplerWithAMaskAndTwoSteps(Job):
    def make_loader(self):
        x, y = self.data.tensors
        samples = [((torch.ones(10), one), other) for one, other in zip(x, y, strict=True)]
        return DataLoader(samples, BATCH * self.size)

    def learn(self, masked, y):
        for _ in range(2):
            super().learn(masked[0] * masked[1], y)


class EachShufflesAll(Job):
    def make_loader(self):
        return DataLoader(self.data, BATCH, shuffle=True, generator=torch.Generator().manual_seed(self.rank))


class SamplerSeededByRank(Job):
    def make_loader(self):
        return super().make_loader(seed=self.rank)


class SamplerOfRankZero(Job):
    def make_loader(self):
        return super().make_loader(rank=0)


class UnsharedStream(Job):
    def make_loader(self):
        return DataLoader(Stream(self.data), BATCH * self.size)


class NoSetEpoch(Job):
    def begin_epoch(self, epoch):
        pass


class NewSamplerEachEpoch(Job):
    def begin_epoch(self, epoch):
        self.loader = self.make_loader()


# Sound jobs that look odd.


class Plain(Job):
    epochs = 4


class Accumulation(Job):
    def learn(self, x, y):
        with self.model.no_sync() if self.step % 3 else contextlib.nullcontext():
            self.loss(x, y).backward()
        if self.step % 3 == 0:
            nn.utils.clip_grad_norm_(self.net.parameters(), 0.1)
            self.optimizer.step()
            self.optimizer.zero_grad()


class BatchNorm(Job):
    def make_net(self):
        return nn.Sequential(nn.Linear(10, 8), nn.BatchNorm1d(8), nn.Dropout(0.1 + self.rank / 10), nn.Linear(8, 1))


class Fsdp(Job):
    def wrap(self):
        from torch.distributed.device_mesh import init_device_mesh
        from torch.distributed.fsdp import fully_shard

        return fully_shard(self.net, mesh=init_device_mesh("cpu", (self.size,)))


class Zero(Job):
    def make_optimizer(self):
        from torch.distributed.optim import ZeroRedundancyOptimizer

        return ZeroRedundancyOptimizer(self.net.parameters(), torch.optim.Adam, lr=0.01)


class Join(Job):
    def train(self):
        for epoch in range(self.epochs):
            self.begin_epoch(epoch)
            with self.model.join():
                for _, (x, y) in zip(range(5 + 3 * self.rank), self.loader, strict=False):
                    self.learn(x, y)


class Ignored(Job):
    def wrap(self):
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(self.net, ["2.weight", "2.bias"])
        return super().wrap()


class LocalSgd(Job):
    def learn(self, x, y):
        with self.model.no_sync():
            super().learn(x, y)
        for parameter in self.net.parameters() if self.step % 5 == 0 else []:
            dist.all_reduce(parameter.data)
            parameter.data /= self.size


class LocalSgdAfterAWarmUp(LocalSgd):
    def learn(self, x, y):
        (LocalSgd if self.step > 7 else Job).learn(self, x, y)


class NewDataEachEpoch(NewSamplerEachEpoch):
    def begin_epoch(self, epoch):
        self.data = TensorDataset(*map(torch.randn_like, self.data.tensors))
        self.loader = self.sampler = None
        super().begin_epoch(epoch)


class Buckets:
    def __init__(self, rank):
        self.batches = [list(range(start, start + BATCH)) for start in range(rank * 88, (rank + 1) * 88, BATCH)]

    def __iter__(self):
        return iter(self.batches)

    def __len__(self):
        random.shuffle(self.batches)
        return len(self.batches)


class OwnBatchSampler(Job):
    def make_loader(self):
        return DataLoader(self.data, batch_sampler=Buckets(self.rank))


class PostLocalSgd(Job):
    def wrap(self):
        from torch.distributed.algorithms.ddp_comm_hooks import post_localSGD_hook as local

        own, _ = dist.new_subgroups(1)
        model = super().wrap()
        model.register_comm_hook(local.PostLocalSGDState(None, own, 3), local.post_localSGD_hook)
        return model

    def make_optimizer(self):
        from torch.distributed.algorithms.model_averaging.averagers import PeriodicModelAverager
        from torch.distributed.optim import PostLocalSGDOptimizer

        return PostLocalSGDOptimizer(super().make_optimizer(), PeriodicModelAverager(5, 3))


class PeersShareABatch(Job):
    """Pairs of ranks hold different parts of a model, as tensor- and pipeline-parallel peers do."""

    def wrap(self):
        self.parts = 2 if self.size == 4 else self.size
        groups = [dist.new_group(list(range(part, self.size, self.parts))) for part in range(self.parts)]
        nn.init.constant_(self.net[0].bias, self.rank % self.parts)
        return DistributedDataParallel(self.net, process_group=groups[self.rank % self.parts])

    def make_loader(self):
        return super().make_loader(num_replicas=self.size // self.parts, rank=self.rank // self.parts)


class EachTakesItsRows(NoSampler):
    def learn(self, x, y):
        super().learn(x[self.rank :: self.size], y[self.rank :: self.size])


class EachTakesItsRowsOfASquare(EachTakesItsRows):
    """As many samples as features, so a part of the batch could be taken for its transpose."""

    def make_loader(self):
        return DataLoader(self.data, 10)


class SharedValidation(Job):
    def update(self):
        self.optimizer.step()
        if self.step % 6 == 0:
            for x, _ in DataLoader(self.data, 16):
                self.net(x)


class ValidationAtEachStep(Job):
    def learn(self, x, y):
        if self.step % STEPS_AN_EPOCH == 1:
            self.validation = iter(DataLoader(self.data, BATCH))
        held_out, _ = next(self.validation)
        super().learn(x, y)
        with torch.no_grad():
            self.model(held_out)


class RankZeroEvaluates(Job):
    """Through the wrapper, with gradients on, which puts its count of forwards out of step."""

    def begin_epoch(self, epoch):
        super().begin_epoch(epoch)
        if self.rank == 0 and epoch:
            self.model(torch.ones(2, 10))


class SeveralModels(Job):
    """Twins under DDP, and one that each rank keeps to itself."""

    def wrap(self):
        self.twin, self.own = DistributedDataParallel(self.make_net()), self.make_net()
        self.others = [torch.optim.Adam(each.parameters()) for each in (self.twin, self.own)]
        return super().wrap()

    def learn(self, x, y):
        super().learn(x, y)
        for model, optimizer in zip((self.twin, self.own), self.others, strict=True):
            optimizer.zero_grad()
            model(x).square().mean().backward()
            optimizer.step()


class ShardedHead(OutsideTheWrapper):
    def make_optimizer(self):
        optimizer = super().make_optimizer()
        self.head.rank = self.rank
        return optimizer


class OwnDatasets(Job):
    def make_loader(self):
        x, y = self.data.tensors
        own = TensorDataset(x[self.rank :: self.size][:88], y[:88])
        return DataLoader(own, BATCH)


class SharedStream(Job):
    def make_loader(self):
        return DataLoader(Stream(self.data, self.rank, self.size), BATCH)


class WithReplacement(Job):
    def make_loader(self):
        chance = torch.Generator().manual_seed(self.rank)
        return DataLoader(self.data, BATCH, sampler=RandomSampler(self.data, True, 96, chance))


class Unshuffled(NoSetEpoch):
    def make_loader(self):
        return super().make_loader(shuffle=False)


class Sam(Job):
    def learn(self, x, y):
        self.optimizer.zero_grad()
        with self.model.no_sync():
            self.loss(x, y).backward()
        before = [parameter.data.clone() for parameter in self.net.parameters()]
        for parameter in self.net.parameters():
            parameter.data += 0.05 * parameter.grad
        self.optimizer.zero_grad()
        self.loss(x, y).backward()
        for parameter, old in zip(self.net.parameters(), before, strict=True):
            parameter.data.copy_(old)
        self.optimizer.step()


class Compiled(Job):
    def wrap(self):
        torch._dynamo.reset()
        torch._dynamo.utils.counters.clear()
        return torch.compile(super().wrap(), backend="eager")

    def make_optimizer(self):
        optimizer = torch.optim.SGD(self.net.parameters(), lr=0.01)
        self.update = torch.compile(lambda: optimizer.step(), backend="eager")
        return optimizer


class CompiledOneClips(OneClips):
    def wrap(self):
        return torch.compile(super().wrap(), backend="eager")


def traces_of(job):
    """All that a watcher might have changed."""
    local = (getattr(each, "_local_tensor", each).detach() for each in job.net.parameters())
    counters = torch._dynamo.utils.counters if isinstance(job, Compiled) else {"graph_break": {}, "stats": {}}
    return {
        "weights": hashlib.sha256(repr([each.tolist() for each in local]).encode()).hexdigest(),
        "generators": [torch.rand(1).item(), random.random()],
        "collectives": dist.group.WORLD._get_sequence_number_for_group(),
        "graphs": [sum(counters["graph_break"].values()), counters["stats"].get("unique_graphs")],
    }


def main():
    import gc

    dist.init_process_group("gloo")
    random.seed(0)
    traces = {}
    for name, seed in json.loads(os.environ["PLAN"]):
        with ranklog.init(id=f"{name}-{seed}", backends=[]):
            job = globals()[name](seed)
            job.train()
            traces[name], net = traces_of(job), weakref.ref(job.net)
            del job
            if "TRACES" in os.environ:
                gc.collect()
                traces[name]["is freed"] = net() is None
    if "TRACES" in os.environ:
        Path(f"{os.environ['TRACES']}{dist.get_rank()}").write_text(json.dumps(traces))
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
