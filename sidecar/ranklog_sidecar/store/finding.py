"""The directories of runs, one per account and run id, and how a reference finds one."""

import hashlib
import re

from ranklog._base import Home, RefusedError, SharedHome, suppress

from . import cards
from .accounts import LOCAL, Accounts, User
from .copies import Copy, is_ahead
from .journal import JournalError
from .listing import Listed, Listing
from .runs import RunDir
from .shares import Shares


class Store:
    """All runs of a home and, for its owner, those that other machines have published."""

    def __init__(self, home: Home) -> None:
        self._root = home.runs
        self.shares = Shares(home)
        self._accounts = Accounts(home)
        self._shared = SharedHome.find()
        self._own = Listing(home.runs, home.control / "runs.cache", RunDir)
        self._published = self._shared and Listing(self._shared.runs, home.control / "copies.cache", Copy)

    def place(self, user: str, id: str) -> RunDir:
        """The hash keeps ids apart; the readable part cannot leave the directory."""
        slug = re.sub("[^A-Za-z0-9_-]", "_", id)[:48]
        return RunDir(self._root / user / f"{slug}-{hashlib.sha256(id.encode()).hexdigest()[:16]}")

    def copy_of(self, run: RunDir) -> Copy | None:
        """Where the run would be published. It may not exist."""
        is_shared = self._shared is not None and self._shared.runs != self._root and run.user == LOCAL.name
        return Copy(self._shared.runs / run.user / run.path.name) if self._shared and is_shared else None

    def copies(self) -> list[Copy]:
        found = self._shared.runs.glob(f"{LOCAL.name}/[!.]*/journal.db") if self._shared else ()
        return [Copy(path.parent) for path in sorted(found)]

    def freshest(self, run: RunDir) -> RunDir:
        """The run's journal here, or its published copy if another machine has gone on with it."""
        if (copy := self.copy_of(run)) is None or not copy.exists():
            return run
        with suppress(JournalError):
            if not run.exists() or is_ahead(copy.sealed_state(), run.state()):
                return copy
        return run

    def listing(self, user: User = LOCAL, *, own: bool = False) -> dict[str, Listed]:
        """By the name that `directory` takes. With `own`, it has no copies, and also the runs that are about to go."""
        found = self._own.of(None if user.admin else user.name)
        copies = (
            self._published.of(LOCAL.name)
            if self._shared and self._published and user.name == LOCAL.name and not own
            else {}
        )
        for name, copy in copies.items():
            if name not in found or (found[name] != copy and isinstance(self.directory(name), Copy)):
                found[name] = copy
        return {name: each for name, each in found.items() if own or each.run.cause or not each.run.is_superseded}

    def readable(self, user: User) -> dict[str, Listed]:
        """As `listing`, with the runs that others have shared."""
        found = self.listing(user)
        if user.admin:  # who has all of them already
            return found
        for owner, projects in self._shares_in_force().items():
            theirs = {} if owner == user.name else self.listing(User(owner))
            found |= {name: each for name, each in theirs.items() if each.run.project in projects}
        return found

    def exactly(self, user: User, owner: str, id: str) -> RunDir | None:
        """The run with that very id, if the user may read it."""
        if user.only_run or not re.fullmatch(r"\w[\w.@-]{0,63}", owner):
            return None
        is_allowed = user.admin or owner == user.name
        projects = [] if is_allowed else self._shares_in_force().get(owner, [])
        if not ((is_allowed or projects) and (run := self.freshest(self.place(owner, id))).exists()):
            return None
        with suppress(JournalError):
            is_allowed = is_allowed or run.state().spec.project in projects
        return run if is_allowed else None

    def directory(self, name: str) -> RunDir:
        return self.freshest(RunDir(self._root / name))

    def card(self, name: str, part: str) -> bytes | None:
        return cards.read(f"{self._root}/{name}", part)

    def visible_to(self, user: User = LOCAL) -> list[RunDir]:
        runs = self.own(user)
        if user.name != LOCAL.name or not (copies := self.copies()):
            return runs
        published = {RunDir(self._root / copy.user / copy.path.name) for copy in copies}
        return [self.freshest(run) if run in published else run for run in sorted({*runs, *published}, key=str)]

    def own(self, user: User = LOCAL) -> list[RunDir]:
        pattern = f"{'*' if user.admin else user.name}/[!.]*/journal.db"
        return [RunDir(path.parent) for path in sorted(self._root.glob(pattern))]

    def find(self, user: User, reference: str) -> RunDir:
        """By id, by USER/ID, by name, or by the start of an id."""
        own = self.freshest(self.place(user.name, reference))
        if own.exists():
            return own
        account, _, id = reference.partition("/")
        if theirs := self.exactly(user, account, id):
            return theirs
        runs = {} if user.only_run else {name: each.run for name, each in self.listing(user).items()}
        found = (
            [name for name, run in runs.items() if reference in (run.id, f"{run.user}/{run.id}")]
            or [name for name, run in runs.items() if run.name == reference]
            or [name for name, run in runs.items() if reference and run.id.startswith(reference)]
        )
        if not found:
            raise RefusedError(f"there is no run {reference!r}; `ranklog runs` lists them", "not_found")
        if len(found) > 1:
            some = (runs[name] for name in found[:8])
            choices = ", ".join(run.id if run.user == user.name else f"{run.user}/{run.id}" for run in some)
            raise RefusedError(f"{reference!r} could be any of {len(found)} runs: {choices}", "conflict")
        return self.directory(found[0])

    def _shares_in_force(self) -> dict[str, list[str]]:
        """Nobody could undo those of an account that is gone."""
        owners = {LOCAL.name, *self._accounts.all()}
        return {owner: projects for owner, projects in self.shares.all().items() if owner in owners}


class OwnStore(Store):
    """The home's own runs alone."""

    def __init__(self, home: Home) -> None:
        super().__init__(home)
        self._shared = None
