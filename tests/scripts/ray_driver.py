import ray
import ray.train
import ray.tune
from ray.train.v2.api.data_parallel_trainer import DataParallelTrainer


def train():
    run = ranklog.init(name="train")
    is_restart = os.path.exists(f"{work}/failed")
    for step in range(3):
        run.log({"x": step + 2 * run.rank + 100 * (not is_restart)}, step=step)
    assert run.flush(200)
    ray.train.report({})  # all ranks meet here
    if run.rank == 1 and not is_restart:
        touch(f"{work}/failed")
        raise ValueError("a bad batch")
    ray.train.report({})


def trial(config):
    run = ranklog.init(name=f"trial{config['n']}")
    for step in range(3):
        run.log({"x": step}, step=step)
        ray.tune.report({"x": step})
    assert config["n"] != 1, "a bad setting"


work = os.getcwd()
ray.init(address="auto")
scaling = ray.train.ScalingConfig(num_workers=2, placement_strategy="STRICT_SPREAD")
failures = ray.train.FailureConfig(max_failures=1)
DataParallelTrainer(train, scaling_config=scaling, run_config=ray.train.RunConfig(failure_config=failures)).fit()
one_by_one = ray.tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1)
space = {"n": ray.tune.grid_search([0, 1, 2])}
ray.tune.Tuner(trial, param_space=space, tune_config=one_by_one, run_config=ray.tune.RunConfig(name="search")).fit()
