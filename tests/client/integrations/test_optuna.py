from tests.support.lab import source_of


def test_the_parent_reads_its_ranks_and_pruning_stops_them_at_one_step(lab):
    job = lab.python(source_of("optuna_search")).wait()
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
