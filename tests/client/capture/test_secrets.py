"""A secret is in no byte that a job leaves behind, and the script still reads its true value."""

import json
import os

import pytest

from tests.sidecar.export.test_notifications import hook  # noqa: F401
from tests.support.lab import NO_EXIT_WAIT, only, under

SECRETS = {
    "argument": "hf_" + "aB3" * 11,
    "camel": "camel-s3cret",
    "in_json": "json-s3cret",
    "in_url": "url-s3cret",
    "nested": "nested s3cret",
    "variable": "variable-s3cret",
    "raised": "raised-s3cret",
    "key_line": "MIIEvQIBADANBgkqhkiG9w0BAQEFAASC",
}
ARGUMENTS = [
    *("--hub_token", SECRETS["argument"], "--accessToken", SECRETS["camel"], "--max_tokens", "5"),
    *("--extra", json.dumps({"api_key": SECRETS["in_json"]}), "--db", f"postgres://ana:{SECRETS['in_url']}@db/x"),
]
PARSING = """
    import argparse, pathlib, pickle
    parser = argparse.ArgumentParser()
    for name in ("hub_token", "accessToken", "max_tokens", "extra", "db"):
        parser.add_argument(f"--{name}")
    args = parser.parse_args()
    hidden = json.loads(os.environ["FOR_THE_SCRIPT"][::-1])
    args.store = {"users": [{"password": hidden["nested"]}], "pad_token": "PAD", "tokenizer": "gpt2"}
    everything = f"{args} {args.accessToken} {hidden['nested']} {os.environ['MY_SERVICE_KEY']}"
"""
ENDING = """
    print(everything)
    print(f"-----BEGIN PRIVATE KEY-----\\n{hidden['key_line']}\\n-----END PRIVATE KEY-----")
    raise OSError(f"{everything} https://bo:{hidden['raised']}@host/")
"""
NATIVE = """
    run = ranklog.init(id="r", name=f"try {args.accessToken}", config=args, notes=everything, tags=[args.hub_token])
    assert (run.config.hub_token, run.config.store) == (args.hub_token, args.store)
    run.config.update(args)
    run.summary["token"] = args.accessToken
    run.notes = everything + "!"
    run.alert(args.hub_token, everything)
    run.log({"loss": 1, "said": everything, "text": ranklog.Text(everything), "page": ranklog.Html(everything)})
    run.log({"table": ranklog.Table(["a"], [[everything]])})
    pathlib.Path("model.pt").write_text("weights")
    run.log_artifact("model.pt", type="model", metadata=vars(args))
    pathlib.Path("checkpoint").write_bytes(pickle.dumps((run, run.config)))
"""
INTERCEPTED = {
    "wandb": """
    import wandb
    run = wandb.init(id="r", config=args, notes=everything)
    assert (wandb.config.hub_token, wandb.config.store) == (args.hub_token, args.store)
    pathlib.Path("checkpoint").write_bytes(pickle.dumps(run))
""",
    "comet": """
    import comet_ml
    experiment = comet_ml.start(project="p")
    experiment.log_parameters(vars(args))
    experiment.log_other("db", args.db)
    assert experiment.get_parameter("hub_token") == args.hub_token
    pathlib.Path("checkpoint").write_bytes(pickle.dumps(experiment))
""",
}
ENV = {"MY_SERVICE_KEY": SECRETS["variable"], "FOR_THE_SCRIPT": json.dumps(SECRETS)[::-1]}


def leaks_in(content):
    data = content if isinstance(content, bytes) else repr(content).encode()
    return [name for name, secret in SECRETS.items() if secret.encode() in data]


def leaks_on_disk(lab):
    """In all but the job's own output, which ranklog leaves as it is."""
    found = {}
    for path in under(lab.path, "*"):
        if path.is_symlink():
            found[path] = leaks_in(os.readlink(path))
        elif path.is_file() and path.parent.name != "output":
            found[path] = leaks_in(path.read_bytes())
    return {path: names for path, names in found.items() if names}


def overhear(server):
    heard = []
    server.watch = lambda route, body, taken: heard.append(body)
    return heard


def test_no_secret_reaches_the_journal_a_snapshot_a_backend_or_a_notification(
    lab, wandb, comet, mlflow, tensorboard, hook, tmp_path  # noqa: F811
):  # fmt: skip
    heard = [overhear(server) for server in (wandb, comet, mlflow)]
    job = lab.python(PARSING + NATIVE + ENDING, *ARGUMENTS, RANKLOG_BACKENDS="wandb,comet,mlflow,tensorboard", **ENV)
    assert leaks_in(job.wait(1).stdout + job.stderr) == list(SECRETS)
    lab.wait()
    lab.cli("snapshot", "r", "r.ranklog")
    assert leaks_on_disk(lab) == {}
    assert leaks_in([heard, wandb.runs, wandb.artifacts, mlflow.run, mlflow.files(tmp_path), hook.messages]) == []

    kept = {"max_tokens": "5", "db": "postgres://***@db/x", "hub_token": "***", "extra": '{"api_key": "***"}'}
    configs = only(wandb.runs).config, only(comet.experiments).params, mlflow.run.data.params, tensorboard.session()[1]
    assert [{key: config[key] for key in kept} for config in configs] == [kept] * 4
    assert lab.show("r")["config"]["store"] == {"users": [{"password": "***"}], "pad_token": "PAD", "tokenizer": "gpt2"}
    assert "OSError" in hook.messages[-1][1]
    notice = only([line for line in job.stderr.splitlines() if "masked in the config" in line])
    assert "hub_token, accessToken, extra, db, store.users." in notice


def test_no_secret_is_in_a_spool(lab):
    away = {"RANKLOG_ADDRESS": "http://127.0.0.1:9", "RANKLOG_TOKEN": "rl_" + "0" * 64 + "_" + "0" * 48}
    lab.python(PARSING + NATIVE + ENDING, *ARGUMENTS, **away, **ENV, **NO_EXIT_WAIT).wait(1)
    assert {path.name for path in lab.files_holding("OSError: Namespace") if "spools" in path.parts} >= {"status"}
    assert [path for path in lab.files_holding("gpt2") if path.suffix == ".seg"]
    assert leaks_on_disk(lab) == {}


@pytest.mark.parametrize("vendor", INTERCEPTED)
def test_an_intercepted_script_leaks_no_secret(lab, request, vendor):
    heard = overhear(request.getfixturevalue(vendor))
    job = lab.intercepted(PARSING + INTERCEPTED[vendor] + ENDING, *ARGUMENTS, **ENV).wait(1)
    lab.wait()
    assert ("OSError: Namespace" in job.stderr, "gpt2" in repr(heard)) == (True, True)
    assert (leaks_on_disk(lab), leaks_in(heard)) == ({}, [])


def test_the_jobs_other_processes_and_copies_read_the_true_value(lab):
    source = """
        import copy, multiprocessing
        def read(run):
            return run.config.db["password"]
        def work(rank, run):
            report(read(run))
        if __name__ == "__main__":
            run = ranklog.init(config={"db": {"password": "true value"}})
            context = multiprocessing.get_context("spawn")
            (child := context.Process(target=work, args=(0, run))).start()
            child.join()
            with context.Pool(1) as pool:
                report(pool.apply(read, (run,)))
            report(copy.deepcopy(run)._ref.config["db"]["password"])
            ranklog.spawn(work, (run,))
    """
    assert lab.python(source).wait().reports == ["true value"] * 4


def test_a_handle_from_a_checkpoint_takes_its_secrets_from_the_new_job(lab):
    source = """
        import pathlib, pickle
        if not os.path.exists("checkpoint"):
            config = {"hub_token": "first", "hf_token": "first", "db": {"url": "db://a:first@h"}, "password": "first"}
            pathlib.Path("checkpoint").write_bytes(pickle.dumps(ranklog.init(config=config)))
        else:
            report(dict(pickle.loads(pathlib.Path("checkpoint").read_bytes()).config))
    """
    script = lab.script(source)
    lab.python(script).wait()
    assert b"first" not in (lab.work / "checkpoint").read_bytes()
    job = lab.python(script, "--hub-token", "new", "db.url=db://a:new@h", HF_TOKEN="newer").wait()
    assert job.reports == [{"hub_token": "new", "hf_token": "newer", "db": {"url": "db://a:new@h"}, "password": "***"}]
    assert "so password is masked until the script sets it" in job.stderr


def test_a_resumed_wandb_script_reads_and_sets_its_secrets_as_before(lab):
    source = """
        import wandb
        secrets = {"db": {"password": "one"}, "api_key": "two"}
        if "first" in sys.argv:
            wandb.init(id="r", config={"hub_token": sys.argv[2], **secrets})
        else:
            wandb.init(id="r", resume="must")
            wandb.config.update({"db": secrets["db"]})
            wandb.config.setdefaults(secrets)
            report(dict(wandb.config))
        wandb.log({"x": 1})
    """
    script = lab.unchanged(source)
    lab.intercepted(script, "--hub_token", "three", "first").wait()
    job = lab.intercepted(script, "--hub_token", "three").wait()
    assert job.reports == [{"hub_token": "three", "db": {"password": "one"}, "api_key": "two"}]
    assert lab.show("r")["config"] == {"hub_token": "***", "db": {"password": "***"}, "api_key": "***"}
