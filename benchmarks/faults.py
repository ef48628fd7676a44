"""The same faults on the bare SDKs and through ranklog.  python -m benchmarks.faults"""

from __future__ import annotations

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from benchmarks.trackers import OPEN, rig
from tests.support.lab import Job, Lab

ROWS = 2000
WATCH = 45.0
"""How long a hang is watched, and how long rows get to arrive after the fault."""
OUTAGE = 20.0

LOG = f"""
touch("opened")
wait_for("go")
for step in range({ROWS}):
    log({{"x": float(step)}}, step=step)
    time.sleep(0.002)
touch("logged")
"""


class Trial:
    def __init__(self, lab: Lab, wandb: Any, comet: Any, tracker: str, vendor: str) -> None:
        self.lab, self._wandb, self._comet, self._tracker, self._vendor = lab, wandb, comet, tracker, vendor

    def start(self, ending: str = "finish()") -> Job:
        return self.lab.python(OPEN[self._tracker] + LOG + ending, BACKENDS=self._vendor)

    def fail(self, fault: int | str) -> None:
        self._wandb.fail["*"] = self._comet.faults[""] = fault

    def recover(self) -> None:
        self._wandb.fail.clear()
        self._comet.faults.clear()

    def arrived(self) -> str:
        def count() -> int:
            runs = self._wandb.runs if self._vendor == "wandb" else self._comet.experiments
            return len({step for run in list(runs.values()) for step, _ in run.series("x")})

        self.time_until(lambda: count() == ROWS)
        return f"{count():,} rows"

    def time_until(self, condition: Callable[[], object]) -> str:
        start = time.monotonic()
        while not condition():
            if time.monotonic() - start > WATCH:
                return f"over {WATCH:.0f} s"
            time.sleep(0.02)
        return f"{time.monotonic() - start:.1f} s"


def killed(trial: Trial) -> str:
    """SIGKILL right after the last row"""
    trial.lab.touch("go")
    trial.start("os.kill(os.getpid(), signal.SIGKILL)").wait(None)
    return trial.arrived()


def down_at_start(trial: Trial) -> str:
    """503 at start-up: time until training starts"""
    trial.fail(503)
    job = trial.start()
    waited = trial.time_until(lambda: (trial.lab.work / "opened").exists() or job.process.poll() is not None)
    return waited if job.process.poll() is None else f"raises after {waited}"


def stalled_at_end(trial: Trial) -> str:
    """No answer from mid-run on: time from the last row to the exit"""
    job = trial.start()
    trial.lab.wait_for("opened")
    trial.fail("hang")
    trial.lab.touch("go")
    trial.lab.wait_for("logged")
    return trial.time_until(lambda: job.process.poll() is not None)


def outage(status: int) -> Callable[[Trial], str]:
    def scenario(trial: Trial) -> str:
        trial.start("wait_for('end')\nfinish()")
        trial.lab.wait_for("opened")
        trial.fail(status)
        trial.lab.touch("go")
        time.sleep(OUTAGE)
        trial.recover()
        trial.lab.touch("end")
        return trial.arrived()

    scenario.__doc__ = f"{status} for {OUTAGE:.0f} s in mid-run"
    return scenario


def run_trial(scenario: Callable[[Trial], str], tracker: str, vendor: str) -> str:
    with rig() as (lab, wandb, comet):
        return scenario(Trial(lab, wandb, comet, tracker, vendor))


def main() -> None:
    columns = [("wandb", "wandb"), ("comet", "comet"), ("ranklog", "wandb"), ("ranklog", "comet")]
    print(f"| Fault, with {ROWS:,} rows | W&B SDK | Comet SDK | ranklog to W&B | ranklog to Comet |\n{'|---' * 5}|")
    for scenario in (killed, down_at_start, stalled_at_end, outage(401), outage(503)):
        with ThreadPoolExecutor(2) as pool:
            cells = [pool.submit(run_trial, scenario, *column) for column in columns]
        print(f"| {scenario.__doc__} | {' | '.join(cell.result() for cell in cells)} |", flush=True)


if __name__ == "__main__":
    main()
