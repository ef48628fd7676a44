def test_the_parent_reads_its_ranks_and_pruning_stops_them_at_one_step(lab):
    job = lab.python("""
        import itertools, optuna, torch, torch.distributed as dist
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
    """).wait()
    *steps, trials = job.reports
    assert trials == [["COMPLETE", 1, [[n, 1] for n in range(5)]], ["PRUNED", 101, [[n, 101] for n in range(4)]]]
    first, second = (step for number, step in steps if number == 1)
    assert first == second

    shown = [lab.show(f"trial-{number}") for number in range(3)]
    states = [(run["state"], run["summary"]["optuna/state"]) for run in shown]
    assert states == [("finished", "complete"), ("finished", "pruned"), ("failed", "failed")]
    assert shown[2]["failure"]["rank"] == 1


def test_trials_that_are_given_one_id_stay_apart_and_a_killed_one_has_its_parameters(lab):
    lab.python("""
        import optuna
        from ranklog.integrations.optuna import trial_run

        def objective(trial):
            trial.suggest_int("n", trial.number, trial.number)
            with trial_run(trial, "loss", id="search") as run:
                run.log({"loss": trial.number}, step=0)
                if trial.number == 1:
                    os.kill(os.getpid(), signal.SIGKILL)
            return 0

        optuna.create_study().optimize(objective, n_trials=2)
    """).wait(-9)
    lab.wait()
    shown = [lab.show(id) for id in ("search", "search-trial1")]
    assert [(run["state"], run["config"], run["summary"]["loss"]) for run in shown] == [
        ("finished", {"n": 0}, 0),
        ("crashed", {"n": 1}, 1),
    ]
