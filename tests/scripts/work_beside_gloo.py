"""Rank 0 has a call in flight that rank 1 withholds. It is asked whether that holds it up, at work and then at rest."""

import json
import os
import threading
import time

import torch
import torch.distributed as dist

from ranklog._vitals.collectives import CollectiveWatcher


def ask_during(act):
    answers = []

    def ask():
        for _ in range(20):
            time.sleep(0.01)
            answers.append(watcher.gloo_holds_up_main_thread())

    (asker := threading.Thread(target=ask)).start()
    while asker.is_alive():
        act()
    return sum(answers) / len(answers)


dist.init_process_group("gloo")
if dist.get_rank() == 0:
    watcher, weights = CollectiveWatcher(), torch.ones(2000, 2000)
    shares = {"no call": ask_during(lambda: time.sleep(0.3))}
    call = dist.all_reduce(torch.ones(1), async_op=True)
    shares["at work"] = ask_during(lambda: weights @ weights)
    shares["at rest"] = ask_during(lambda: time.sleep(0.3))
    print(json.dumps(shares))
    open("asked", "w").close()
    call.wait()
else:
    while not os.path.exists("asked"):
        time.sleep(0.05)
    dist.all_reduce(torch.ones(1))
dist.destroy_process_group()
