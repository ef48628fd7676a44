"""Kills the exporter, the daemon and a real MLflow server at random while a job logs, and then counts the points.

python -m tests.system.mlflow_chaos --kills 200 --seed 1
"""

import argparse
import contextlib
import os
import random
import tempfile
import time
from collections import Counter
from pathlib import Path

import psutil

from tests.support import mlflow_server
from tests.support.lab import NO_EXIT_WAIT, QUIET, Lab, eventually, only

KEYS = 5
JOB = f"""
    run, step = ranklog.init(id="chaos", backends=["mlflow"]), 0
    while not os.path.exists("enough"):
        run.log({{f"x{{n}}": step + n / 8 for n in range({KEYS})}}, step=step)
        step += 1
        time.sleep(0.02)
    report(step)
"""


def run(path, victims, rng, store="sqlite:///mlflow.db"):
    """Return how many points were logged, how many MLflow lacks, and how many it has beyond those."""
    with Lab(path / "job") as lab, Lab(path / "server") as host:
        server = mlflow_server.Server(host, store=store).start().wait()
        lab.serve()
        job = lab.python(JOB, MLFLOW_TRACKING_URI=server.url, MLFLOW_EXPERIMENT_NAME="chaos", **NO_EXIT_WAIT)
        for victim in victims:
            sent = eventually(lambda: lab.backend("chaos", "mlflow")["sent"])
            if not lab.exporters():
                lab.cli("sync", "--timeout", 0.1, code=None)  # ends the pause after a death
            # An exporter spends seconds on its imports, where a kill would prove nothing.
            eventually(lambda before=sent: lab.backend("chaos", "mlflow")["sent"] > before)
            exporter = eventually(lambda: lab.exporters())[0]
            time.sleep(rng.uniform(0, 1.2))
            if victim == "server":
                host.close()
                server.start().wait()
            elif victim == "daemon":
                lab.kill_daemon()
                lab.serve()
            else:
                with contextlib.suppress(psutil.NoSuchProcess):
                    exporter.kill()
        lab.touch("enough")
        steps = only(job.wait().reports)
        lab.wait()
        client = server.client()
        info = only(client.search_runs([client.get_experiment_by_name("chaos").experiment_id])).info
        assert info.status == "FINISHED"
        wanted = Counter((f"x{n}", step, step + n / 8) for n in range(KEYS) for step in range(steps))
        stored = (each for n in range(KEYS) for each in client.get_metric_history(info.run_id, f"x{n}"))
        found = Counter((each.key, each.step, each.value) for each in stored)
        return wanted.total(), (wanted - found).total(), (found - wanted).total()


if __name__ == "__main__":
    os.environ.update(QUIET)
    parser = argparse.ArgumentParser()
    parser.add_argument("--kills", type=int, default=200)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--store", default="sqlite:///mlflow.db", help="the server's; mlruns is a file store")
    args = parser.parse_args()
    rng = random.Random(args.seed)
    victims = rng.choices(["exporter", "daemon", "server"], [4, 4, 1], k=args.kills)
    with tempfile.TemporaryDirectory() as directory:
        logged, missing, doubled = run(Path(directory), victims, rng, args.store)
    print(f"{dict(Counter(victims))}: {logged} points, {missing} missing, {doubled} doubled")
    raise SystemExit(bool(missing or doubled))
