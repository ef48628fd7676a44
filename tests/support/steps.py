"""What it takes to drive the product's synchronous steps, with no process, no socket and no waiting."""

import msgspec

from ranklog._base.errors import RefusedError, UnreachableError
from ranklog._base.home import Home
from ranklog._contract import protocol
from ranklog._contract.limits import Limits
from ranklog._contract.protocol import Answer, Upload
from ranklog_sidecar.export.routing import Routing
from ranklog_sidecar.ingest.committer import Committer
from ranklog_sidecar.read.reader import Reader
from ranklog_sidecar.serve.service import refusal
from ranklog_sidecar.settings import Settings
from ranklog_sidecar.store import Store, uploads
from ranklog_sidecar.store.accounts import LOCAL, Accounts


class Clock:
    """It moves only when the test moves it."""

    def __init__(self):
        self.now = 1000.0

    def __call__(self):
        return self.now


class Daemon:
    """The real committer of the run "run", and a transport that calls it."""

    address = "in-process"

    def __init__(self, path, user=LOCAL.name, **limits):
        home = Home(path).prepare()
        self.run = Store(home).place(user, "run")
        self.accounts = Accounts(home)
        self.limits = Limits(**limits)
        self.committer = Committer(self.run, Settings(limits=self.limits), Routing(self.accounts, None, {}))
        self.requests = []
        self.loses_replies = False

    def step(self, *batches):
        return self.committer.step(batches, 1000.0)

    def exchange(self, frame):
        self.requests.append(request := protocol.decode_request(frame))
        assert len(frame) <= self.limits.frame_bytes
        reply = self._receive(request) if isinstance(request, Upload) else self.step(request)[0]
        if self.loses_replies:
            raise UnreachableError("it hung up")
        return protocol.encode(reply)

    def close(self):
        self.committer.close()

    def steps(self):
        """Of every value that the journal holds."""
        with self.run.reading() as journal:
            return [row.step for row in Reader(journal).history(None, 0)]

    def _receive(self, upload):
        try:
            return Answer(
                msgspec.Raw(msgspec.msgpack.encode(uploads.receive(self.run.blobs, upload, self.limits.file_bytes)))
            )
        except (RefusedError, OSError) as error:
            return refusal(error)
