"""Tells a script that waits for an artifact what its backend has made of it."""

from ranklog._contract.queries import ShowReceipt
from ranklog._contract.records import Files
from ranklog._contract.views import Receipt

from ..store import RunDir, progress
from ..store.journal import Journal


def receipt(run: RunDir, journal: Journal, query: ShowReceipt) -> Receipt:
    def is_it(record: object) -> bool:
        original = record.original if isinstance(record, Files) and record.name == query.name else None
        return original is not None and original.digest == query.digest

    state = journal.state()
    to = state.spec.backends.get(query.backend)
    if to is None or to.offline:
        return Receipt(is_settled=True, trouble=f"the run is not online at {query.backend}")
    sent = progress.load(run, state, query.backend)
    numbers = [item.number for item in journal.files_named(query.name) if is_it(item.record)]
    if any(is_it(record) for _, record in journal.waiting()) or (numbers and sent.files < numbers[-1]):
        return Receipt(trouble=sent.error or sent.held_up)
    if not numbers:
        return Receipt(is_settled=True, trouble="the journal did not get it")
    id = sent.receipts.get(numbers[-1])
    return Receipt(is_settled=True, id=id, trouble=None if id else sent.last_refusal)
