"""Tells a script that waits for an artifact, or for files that it has lent, what the backends have made of them."""

from ranklog._contract.queries import ShowLoan, ShowReceipt
from ranklog._contract.records import Files
from ranklog._contract.views import Receipt

from ..store import RunDir
from ..store.journal import Journal
from ..store.progress import Progress


def answer(run: RunDir, journal: Journal, query: ShowReceipt | ShowLoan) -> Receipt:
    return _loan(run, journal, query) if isinstance(query, ShowLoan) else _receipt(run, journal, query)


def _receipt(run: RunDir, journal: Journal, query: ShowReceipt) -> Receipt:
    def is_it(record: object) -> bool:
        original = record.original if isinstance(record, Files) and record.name == query.name else None
        return original is not None and original.digest == query.digest

    state = journal.state()
    to = state.spec.backends.get(query.backend)
    if to is None or to.offline:
        return Receipt(is_settled=True, trouble=f"the run is not online at {query.backend}")
    sent = Progress.load(run, state, query.backend)
    numbers = [item.number for item in journal.files_named(query.name) if is_it(item.record)]
    if any(is_it(record) for _, record in journal.waiting()) or (numbers and sent.files < numbers[-1]):
        return Receipt(trouble=sent.error or sent.held_up)
    if not numbers:
        return Receipt(is_settled=True, trouble="the journal did not get it")
    id = sent.receipts.get(numbers[-1])
    return Receipt(is_settled=True, id=id, trouble=None if id else sent.last_refusal)


def _loan(run: RunDir, journal: Journal, query: ShowLoan) -> Receipt:
    lent = {sha256 for sha256 in map(run.blobs.hash_for, query.tickets) if sha256 and run.blobs.is_lent(sha256)}
    if not lent:
        return Receipt(is_settled=True)
    state = journal.state()
    backends = Progress.of_backends(run, state)
    online = [backend for backend in backends if not backend.destination.offline]
    if not online:
        return Receipt(is_settled=True, trouble="the run is online at no backend")
    saves = {save.number for save in journal.files_after(0) if any(blob.sha256 in lent for blob in save.record.files)}
    if saves.intersection(*(backend.ledger.files for backend in online)):
        return Receipt(is_settled=True, trouble="no backend takes it")
    if len(online) < len(backends) and saves and all(max(saves) <= backend.files_confirmed for backend in online):
        return Receipt(is_settled=True, trouble="an offline backend needs it at the run's end")
    return Receipt(trouble=next(filter(None, (backend.error or backend.held_up for backend in online)), None))
