"""Odd values and odd surroundings cost a warning, and never the job."""

import pytest


def test_any_weight_is_taken_or_counted_under_a_known_key_too(lab):
    job = lab.python("""
        run = ranklog.init(id="r")
        for step, weight in enumerate([1, 10**20, 2**63, 2**64, 10**299, 10**400, -(10**20)]):
            run.log({"x": 1.0}, step=step, weight=weight)
        report([step for step, _ in run.history("x")])
    """).wait()
    assert (job.reports, lab.show("r")["dropped"]) == ([[0, 1, 2, 3, 4]], {"bad_weight": 2})


@pytest.mark.parametrize("home", ["file", "file/below", "/proc/nowhere"])
def test_a_handle_that_arrives_where_the_home_is_unusable_only_warns(lab, home):
    lab.python("import pickle\nopen('handle', 'wb').write(pickle.dumps(ranklog.init(id='r')))").wait()
    lab.touch("file")
    source = """
        import pickle
        run = pickle.load(open("handle", "rb"))
        for step in range(3):
            with run.timer("step"):
                run.log({"x": 1.0, "text": ranklog.Text("words"), "html": ranklog.Html("<p>")})
        run.summary["best"] = run.summary.get("best", 0)
        report([run.rank, run.should_stop, run.flush(1)])
        run.finish()
    """
    job = lab.python(source, RANKLOG_HOME=home).wait()
    assert (job.reports, "cannot write the spool" in job.stderr) == ([[0, False, False]], True)
    assert "Traceback" not in job.stderr


def test_values_that_share_their_parts_are_measured_before_they_are_spelled_out(lab):
    job = lab.python("""
        import pickle
        lists, dicts, empty = [1], {"x": 1}, {}
        for _ in range(14):
            lists, dicts, empty = [lists] * 10, dict.fromkeys("abcdefghij", dicts), dict.fromkeys("abcdefghij", empty)
        shared = ["a", 1]
        run = ranklog.init(id="r", config={"lists": lists, "dicts": dicts, "twice": [shared, shared], "lr": 1})
        run.summary["lists"] = lists
        run.log({"hollow": empty, "x": 1})
        pickle.dumps(run)
    """).wait()
    shown = lab.show("r")
    assert (shown["config"], shown["summary"]) == ({"twice": [["a", 1], ["a", 1]], "lr": 1}, {"x": 1})
    assert (shown["dropped"], "RANKLOG_MAX_CONFIG_BYTES" in job.stderr) == ({"too_large": 3}, True)


def test_the_summary_reads_as_absent_at_once_while_the_daemon_is_down(lab):
    source = """
        from ranklog._run import member
        member._READ_WAIT = 10**6  # so that waiting it out fails the test
        run = ranklog.init(id="r")
        (summary := run.summary)["own"] = 1
        report([summary.get("best", 0), summary.get("own"), "best" in summary, hasattr(summary, "best")])
        try:
            run.summary["best"]
        except KeyError as error:
            report(isinstance(error, ranklog.RanklogError))
        os._exit(0)
    """
    job = lab.python(source, RANKLOG_ADDRESS=lab.home.address).wait()
    assert job.reports == [[0, 1, False, False], True]
    assert job.stderr.count("run.summary holds only what this process has set") == 1


def test_a_finished_run_is_no_longer_the_current_one(lab):
    job = lab.python("""
        run = ranklog.init(id="r")
        report(ranklog.run is run)
        run.finish()
        report(ranklog.run is None)
        ranklog.log({"late": 1})
        with ranklog.init(id="other") as other:
            report(ranklog.run is other)
        report(ranklog.run is None)
    """).wait()
    assert (job.reports, lab.series("r", "late")) == ([True] * 4, [(0, 1)])
