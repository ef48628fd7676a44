"""Breaks everything at random while a job logs, then checks all three copies against what log() accepted.

python -m tests.system.chaos --faults 1000 --seed 1
"""

import argparse
import contextlib
import json
import math
import random
import tempfile
import time
from collections import Counter, defaultdict
from pathlib import Path

import psutil

from ranklog_sidecar.store import Store
from ranklog_sidecar.store.accounts import Accounts
from tests.standins import comet_server, wandb_server
from tests.support.lab import COMET_KEY, NO_EXIT_WAIT, WANDB_KEY, Lab, eventually, free_port, only
from tests.support.relay import Relay

RANKS = 3
WEIGHTS = {"rank": 3, "daemon": 1, "exporter": 2, "reply": 5, "wandb": 3, "comet": 3}

# Each attempt has steps of its own, and each rank a bit of its own, so a sum shows who counted how often.
RANK = """
    run = ranklog.init(id="chaos")
    run.define_metric("x", reduce="sum")
    ledger = os.open(f"ledger-{run.rank}-{os.environ['ATTEMPT']}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    step = 10**6 * int(os.environ["ATTEMPT"])
    while not os.path.exists("enough"):
        run.log({"x": 16**run.rank}, step=step)
        os.write(ledger, b".")
        step += 1
        time.sleep(0.02)
"""


# The same through W&B's own SDK, with an artifact from rank 0 now and then. Every fourth is large.
INTERCEPTED_RANK = """
    ranklog.intercept()
    import wandb
    rank, attempt = int(os.environ["RANK"]), int(os.environ["ATTEMPT"])
    run = wandb.init(id="chaos", project="chaos", resume="allow")
    ledger = os.open(f"ledger-{rank}-{attempt}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    step = 10**6 * attempt
    while not os.path.exists("enough"):
        run.log({"x": 16**rank}, step=step, commit=True)
        os.write(ledger, b".")
        if rank == 0 and step % 400 == 10:
            with open("weights", "w") as file:
                file.write(f"{step:16}" * (70_000 if (attempt + step // 400) % 4 == 0 else 1))
            artifact = wandb.Artifact(f"net-{step}", "model")
            artifact.add_file("weights")
            run.log_artifact(artifact)
            touch(f"saved-{step}")
        step += 1
        time.sleep(0.02)
"""


class Chaos:
    def __init__(self, lab, wandb, comet, relay, place, seed, *, intercepted, pause):
        self.lab, self.wandb, self.comet, self.relay, self.place = lab, wandb, comet, relay, place
        self.rng = random.Random(seed)
        self.script = lab.script(INTERCEPTED_RANK if intercepted else RANK)
        self.weights = WEIGHTS | {"comet": 0, "rank": 1} if intercepted else WEIGHTS
        self.pause = pause
        self.attempt = 0
        self.outages = []
        self.lab.serve("--zmq", place)
        self._launch()

    def strike(self):
        """Return the kind of fault, or None if it found no victim."""
        time.sleep(self.rng.uniform(0, self.pause))
        for outage in [outage for outage in self.outages if outage[0] < time.monotonic()]:
            outage[1].clear()
            self.outages.remove(outage)
        (kind,) = self.rng.choices(list(self.weights), list(self.weights.values()))
        return kind if getattr(self, f"_{kind}")() is not False else None

    def calm(self):
        self.wandb.fail.clear()
        self.comet.faults.clear()
        self.lab.touch("enough")
        for rank in self.ranks:
            rank.wait()
        self.lab.cli("sync", code=None)  # cuts the back-off short
        self.lab.wait()

    def _launch(self):
        self.attempt += 1
        self.ranks = self.lab.ranks(self.script, RANKS, ATTEMPT=self.attempt, RANKLOG_ADDRESS=self.relay.address)
        self.lab.wait_for(*(f"ledger-{rank}-{self.attempt}" for rank in range(RANKS)))

    def _rank(self):
        for rank in self.rng.sample(self.ranks, RANKS):  # one dies, and a launcher ends the others
            rank.process.kill()
            rank.wait(None)
            time.sleep(self.rng.uniform(0, 0.05))
        self._launch()

    def _daemon(self):
        self.lab.kill_daemon()
        self.lab.serve("--zmq", self.place)

    def _exporter(self):
        victims = self.lab.exporters() + self.lab.processes("wandb-core")
        with contextlib.suppress(IndexError, psutil.NoSuchProcess):
            return self.rng.choice(victims).kill()
        return False

    def _reply(self):
        lost = self.relay.lost
        self.relay.lose_a_reply()
        eventually(lambda: self.relay.lost > lost)

    def _wandb(self):
        self._outage(self.wandb.fail, ["*", "file_stream"], [401, 429, 503, "hang", "lost_ack"])

    def _comet(self):
        self._outage(self.comet.faults, ["", "metric", "batch/"], [401, 429, 503, "hang", "drop", "lost_ack"])

    def _outage(self, faults, routes, kinds):
        faults[self.rng.choice(routes)] = self.rng.choice(kinds)
        self.outages.append((time.monotonic() + self.rng.uniform(0, 1), faults))


def audit_journal(lab):
    accepted, uncertain = defaultdict(set), defaultdict(set)
    for ledger in lab.work.glob("ledger-*"):
        rank, attempt = map(int, ledger.name.split("-")[1:])
        end = 10**6 * attempt + ledger.stat().st_size
        for step in range(10**6 * attempt, end):
            accepted[step].add(rank)
        uncertain[end].add(rank)  # it may have died between log() and its ledger

    journal = dict(lab.series("chaos", "x"))
    counts = {(step, rank): total // 16**rank % 16 for step, total in journal.items() for rank in range(RANKS)}
    with only(Store(lab.home).visible_to()).reading() as opened:
        entries = Counter((entry.step, entry.data["x"]) for entry in opened.entries_after(0))
    report = {
        "accepted": sum(map(len, accepted.values())),
        "entries": entries.total(),
        "journal lost": sum(not counts.get((step, rank)) for step, ranks in accepted.items() for rank in ranks),
        "journal doubled": entries.total()
        - len(entries)
        + sum(max(0, n - (rank in accepted[step] | uncertain[step])) for (step, rank), n in counts.items()),
        "export log stale": len(journal.items() - entries.keys()),
    }
    return report, entries


def audit(lab, wandb, comet):
    report, entries = audit_journal(lab)
    stored = only(wandb.runs).history
    copies = {"wandb": [(row["global_step"], row["x"]) for row in stored], "comet": only(comet.experiments).series("x")}
    for name, points in copies.items():
        report[f"{name} lost"] = (entries - Counter(points)).total()
        report[f"{name} doubled"] = (Counter(points) - entries).total()
    report["wandb rows resent to the same offset"] = len(only(wandb.runs).received) - len(stored)
    return report


def audit_intercepted(lab, wandb):
    """W&B takes each of a script's steps once, so a rank that comes late revises only the journal."""
    report, entries = audit_journal(lab)
    stored = Counter((row["_step"], row["x"]) for row in only(wandb.runs).history)
    steps = Counter(step for step, _ in stored.elements())
    report["wandb lost"] = len({step for step, _ in entries} - steps.keys()) + (stored - entries).total()
    report["wandb doubled"] = steps.total() - len(steps)
    report["revisions only in the journal"] = (entries - stored).total()

    saved = {f"net-{path.name.partition('-')[2]}" for path in lab.work.glob("saved-*")}
    whole = Counter(
        each["artifactCollectionName"]
        for each in wandb.artifacts
        if each["committed"] and set(each["files"]["weights"].split()) == {each["artifactCollectionName"][4:].encode()}
    )
    listed = {file["name"] for file in lab.show("chaos")["files"]}
    return report | {"artifacts": len(saved), "artifacts lost": len(saved - (listed & whole.keys()))}


def run(lab, wandb, comet, faults, seed, minutes=math.inf, *, intercepted=False, pause=1.0):
    lab.env |= NO_EXIT_WAIT | ({"RANKLOG_REDUCE": "x=sum", "RANKLOG_BACKENDS": "wandb"} if intercepted else {})
    place = f"127.0.0.1:{free_port()}"
    lab.env |= {"RANKLOG_TOKEN": Accounts(lab.home).add("ana"), "RANKLOG_VENDOR_TIMEOUT": "30"}
    with Relay(f"tcp://{place}") as relay:
        chaos, struck = Chaos(lab, wandb, comet, relay, place, seed, intercepted=intercepted, pause=pause), Counter()
        deadline = time.monotonic() + 60 * minutes
        while struck.total() < faults and time.monotonic() < deadline:
            struck.update(filter(None, [chaos.strike()]))
        during = {
            f"{name} entries sent amid the faults": lab.backend("chaos", name)["sent"] for name in ("wandb", "comet")
        }
        chaos.calm()
    shown = lab.show("chaos")
    assert (shown["state"], shown["attempts"], shown["dropped"]) == ("finished", chaos.attempt, {})
    return (
        {"faults": dict(struck)} | (audit_intercepted(lab, wandb) if intercepted else audit(lab, wandb, comet)) | during
    )


def is_clean(report):
    musts = [name for name in report if name.endswith((" lost", " doubled", " stale"))]
    return report["accepted"] > 0 and not any(report[name] for name in musts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=1000)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--minutes", type=float, default=math.inf, help="Stop sooner, after so long.")
    parser.add_argument("--pause", type=float, default=1.0, help="The longest between two faults, in seconds.")
    parser.add_argument("--intercepted", action="store_true", help="A W&B script with artifacts.")
    arguments = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as directory,
        wandb_server.StandIn() as wandb,
        comet_server.StandIn(api_key=COMET_KEY) as comet,
        Lab(Path(directory)) as lab,
    ):
        lab.env |= {"WANDB_BASE_URL": wandb.url, "WANDB_API_KEY": WANDB_KEY}
        lab.env |= {"COMET_URL_OVERRIDE": comet.url, "COMET_API_KEY": COMET_KEY}
        report = run(lab, wandb, comet, **vars(arguments))
    print(json.dumps(report, indent=2))
    raise SystemExit(not is_clean(report))


if __name__ == "__main__":
    main()
