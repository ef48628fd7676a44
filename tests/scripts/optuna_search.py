import itertools
import optuna
import torch
import torch.distributed as dist
from ranklog.integrations.optuna import should_stop, trial_run


def train(rank, run, number):
    dist.init_process_group("gloo", f"file://{os.getcwd()}/store{number}", rank=rank, world_size=2)
    for step in itertools.count():  # only pruning ends trial 1
        dist.all_reduce(torch.zeros(1))
        run.log({"loss": 100 * number + 2 * rank}, step=step)
        if (number, rank, step) == (2, 1, 0):
            raise ValueError("bad trial")
        if should_stop(run) or (number, step) == (0, 4):
            break
        time.sleep(0.01 * (1 + rank))
    report([number, step])


def objective(trial):
    with trial_run(trial, "loss") as run:
        ranklog.spawn(train, (run, trial.number), nprocs=2, start_method="fork")
    return run.latest()["loss"]


study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=50, n_warmup_steps=3))
study.optimize(objective, n_trials=3, catch=[Exception])
report([[t.state.name, t.value, sorted(t.intermediate_values.items())] for t in study.trials[:2]])
