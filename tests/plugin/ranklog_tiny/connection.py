import json

import requests

from ranklog_sidecar.backends import BackendError, BusyError, Connection, ReadBack, RejectedError, Value


class TinyRun(ReadBack):
    def values(self):
        rows = post(self.target.destination.url, self.target.key, "read", run=self.target.id)["rows"]
        return [Value(key, step, value) for _, step, data in rows for key, value in data.items()]


class TinyConnection(Connection):
    read_back = TinyRun

    @staticmethod
    def check_key(url, key):
        post(url, key, "whoami")
        return True

    def open(self, known):
        reply = self._post("open", project=self.target.project)
        self.url = reply["page"]
        return reply["last"]  # the server knows best, so no row is sent twice

    def screen(self, entries):
        for entry in entries:
            self.leave_out(entry, "Tiny takes no media", keys=entry.data.keys() - without_media(entry.data).keys())

    def send(self, entries):
        self._post("rows", rows=[[entry.number, entry.step, without_media(entry.data)] for entry in entries])
        self.confirmed = entries[-1].number

    def describe(self, description):
        self._post("describe", name=description.spec.name, config=description.config)

    def close(self, outcome):
        if outcome:
            self._post("close", state=outcome.state, cause=outcome.failure and outcome.failure.headline)

    def _post(self, route, **body):
        target = self.target
        return post(target.destination.url, target.key, route, run=target.id, journal=target.journal, **body)


def without_media(data):
    return {key: value for key, value in data.items() if not isinstance(value, list)}


def post(url, key, route, **body):
    if url is None:
        raise BackendError("there is no server; set TINY_URL and run `ranklog sync`")
    try:
        reply = requests.post(f"{url}/{route}", json.dumps(body), headers={"Authorization": key}, timeout=60)
    except requests.RequestException as error:
        raise BusyError(f"Tiny cannot be reached: {error}") from None
    message = f"Tiny answered {reply.status_code}: {reply.text}"
    if reply.status_code == 429 or reply.status_code >= 500:
        raise BusyError(message, throttled=reply.status_code == 429)
    if reply.status_code == 422:
        raise RejectedError(message)
    if not reply.ok:
        raise BackendError(message)
    return reply.json()
