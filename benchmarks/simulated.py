"""Many ranks in one process, each with a ZeroMQ connection of its own. They keep the sender's rhythm, but no spool.

A real rank needs threads and files, and a thousand of those would measure the machine and not the daemon.
"""

from __future__ import annotations

import heapq
import os
import random
import resource
import select
import sys
import time
from pathlib import Path

import msgspec
import zmq
from zmq.utils import z85

from ranklog._contract import protocol, records
from ranklog._contract.protocol import Ack, Batch, Ending, Hello, RunSpec, Status
from ranklog._contract.records import Values


class Plan(msgspec.Struct):
    runs: int
    world_size: int
    steps: int
    keys: int
    period: float
    """Between two steps; with 0, all are logged at once."""


def value_of(rank: int, step: int, key: int) -> float:
    return (rank * 7919 + step * 104_729 + key) % 1009 / 7


class Rank:
    def __init__(self, plan: Plan, number: int) -> None:
        run, rank = divmod(number, plan.world_size)
        spec = RunSpec(f"run{run}", f"run{run}", "bench")
        self.hello = Hello(os.urandom(8).hex(), spec, "rank", rank, f"node{rank // 8}", number, time.time())
        self.greeted = self.done = False
        self._plan, self._token = plan, os.environ["RANKLOG_TOKEN"].encode()
        self._waiting, self._position, self._step = b"", 0, 0
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.curve_publickey, self.socket.curve_secretkey = zmq.curve_keypair()
        self.socket.curve_serverkey = z85.encode(bytes.fromhex(self._token.split(b"_")[1].decode()))
        self.socket.connect(os.environ["RANKLOG_ADDRESS"])

    def send(self, start: float | None) -> None:
        plan, hello = self._plan, self.hello
        while start and self._step < plan.steps and (due := start + self._step * plan.period) <= time.time():
            data = {f"metric_{key}": value_of(hello.rank, self._step, key) for key in range(plan.keys)}
            record = records.encode(Values(self._step, due, self._step, 1.0, data))
            self._waiting += records.frame(record, records.salt_of(hello.writer))
            self._step += 1
        status = Status(plan.world_size, ending=Ending("finished", time.time()) if self._step == plan.steps else None)
        batch = Batch(hello.run.id, hello.writer, self._position, self._waiting, drained=True, status=status)
        batch.hello = None if self.greeted else hello
        self.socket.send_multipart([self._token, protocol.encode(batch)])

    def receive(self) -> float:
        """Return how long to rest."""
        ack = protocol.decode_reply(self.socket.recv())
        if not isinstance(ack, Ack) or ack.position is None:  # "busy", from the quota of requests
            return random.uniform(0.1, 1.0)
        self._waiting, self._position = self._waiting[ack.position - self._position :], ack.position
        self.greeted, self.done = True, self._step == self._plan.steps and not self._waiting
        return ack.interval


def main(plan: Plan, part: int, parts: int) -> None:
    """Joins, leaves a file `ready<part>`, and logs from the time that the file `start` holds."""
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    zmq.Context.instance().set(zmq.MAX_SOCKETS, 8192)
    made = [Rank(plan, number) for number in range(part, plan.runs * plan.world_size, parts)]
    ranks = {rank.socket.getsockopt(zmq.FD): rank for rank in made}
    poller = select.epoll()
    for descriptor in ranks:
        poller.register(descriptor, select.EPOLLIN)
    resting = sorted((time.time() + random.random(), descriptor) for descriptor in ranks)
    start, ready, left = None, Path(f"ready{part}"), len(ranks)
    while left:
        if start is None and all(rank.greeted for rank in made):
            ready.touch()
            start = float(text) if os.path.exists("start") and (text := Path("start").read_text()) else None
            if start and not plan.period:
                resting = [(start, descriptor) for _, descriptor in sorted(resting, key=lambda pair: pair[1])]
        stirred = [descriptor for descriptor, _ in poller.poll(0.005)]
        while resting and resting[0][0] <= time.time():
            stirred.append(descriptor := heapq.heappop(resting)[1])
            ranks[descriptor].send(start)
        for descriptor in stirred:
            if (rank := ranks[descriptor]).socket.getsockopt(zmq.EVENTS) & zmq.POLLIN:
                rest = rank.receive()
                if rank.done:
                    left -= 1
                else:
                    wake = time.time() + rest if plan.period or start is None else start
                    heapq.heappush(resting, (wake, descriptor))


if __name__ == "__main__":
    main(msgspec.json.decode(sys.argv[1], type=Plan), int(sys.argv[2]), int(sys.argv[3]))
