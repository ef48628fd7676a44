from pathlib import Path
import comet_ml.config.config_class
import comet_ml.config.config_map
import wandb.cli.cli
import wandb.sdk.wandb_setup
from ranklog._backends import choice, defaults


def forked(function, *args):
    if (pid := os.fork()) == 0:
        function(*args)
        os._exit(0)
    assert os.waitpid(pid, 0)[1] == 0


def command(name):
    os.dup2(2, 1)
    wandb.cli.cli.cli([name], standalone_mode=False)


def theirs(vendor):
    if vendor == "wandb":
        s = wandb.sdk.wandb_setup.singleton().settings
        mode = "disabled" if s._noop else "offline" if s._offline else "online"
        return [mode, s.run_id, s.run_name, list(s.run_tags or ()), s.run_group, s.run_notes, s.run_job_type]
    c = comet_ml.config.config_class.Config(comet_ml.config.config_map.CONFIG_MAP)
    offline = c["comet.start.online"] is False
    mode = "disabled" if c["comet.auto_log.disable"] else "offline" if offline else "online"
    name = c["comet.start.experiment_name"] or c["comet.experiment_name"]
    return [mode, c["comet.experiment_key"], name, c["comet.start.experiment_tags"] or [], None, None, None]


def ours(vendor):
    to, d = choice.find([vendor], None).destinations.get(vendor), defaults.Defaults()
    mode = "disabled" if to is None else "offline" if to.offline else "online"
    return [mode, d.text("id"), d.text("name"), d.tags(), d.text("group"), d.text("notes"), d.text("job_type")]


def case(number, vendor, given):
    os.makedirs(f"{number}/work")
    os.environ["HOME"] = os.path.abspath(str(number))
    os.chdir(f"{number}/work")
    commands = given.pop("$", "").split()
    for name, value in given.items():
        if name.isupper():
            os.environ[name] = value
        else:
            Path(name).expanduser().parent.mkdir(parents=True, exist_ok=True)
            Path(name).expanduser().write_text(value)
    for name in commands:
        forked(command, name)
    report([theirs(vendor), ours(vendor)])


for number, (vendor, _, given) in enumerate(json.loads(sys.argv[1])):
    forked(case, number, vendor, given)
