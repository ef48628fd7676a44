"""Reaches the tracking store, and finds or makes the run in it."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from ranklog._backends.mlflow import is_server, public_part
from ranklog._base import suppress

from ..interface import BackendError, RejectedError, StuckError, Target, how_to_move
from ..owner import is_owners
from . import errors, limits, sdk, sign_in

DELETED = "the run or its experiment was deleted in MLflow; restore it, and run `ranklog sync`"
_MARK = "ranklog.key"
_ID = "ranklog.id"
_SQLITE = "sqlite:///"
_DATABASES = "sqlite", "postgresql", "mysql", "mssql"
_FILE_STORES_ID_DIGITS = 18


class TrackingStore:
    """One server, database or folder, with the job's sign-in."""

    def __init__(self, target: Target, *, may_create: bool) -> None:
        self.target = target
        self.uri = sign_in.prepare(target) or sdk.get_tracking_uri()
        if self.uri.startswith(_DATABASES) and not all(map(find_spec, ("sqlalchemy", "alembic"))):
            advice = "install ranklog[mlflow] or set MLFLOW_TRACKING_URI to a server, and run `ranklog sync`"
            raise StuckError(f"the daemon's Python has MLflow's client without its databases; {advice}")
        with self._opening():
            if (path := _local_path(self.uri)) and not path.exists():
                if not may_create:
                    raise BackendError(f"there is no MLflow store at {path}")
                if self.uri.startswith(_SQLITE):
                    _create_database(path, target.directory)
            sdk.set_workspace(target.destination.owner)
            self.client = sdk.MlflowClient(self.uri)

    def calling(self) -> contextlib.AbstractContextManager[None]:
        """For every call of the client."""
        return errors.explained(self.target.key)

    def keeps_files(self, run: Any) -> bool:
        """Whether it is a file store. A server does not say, but only a file store gives experiments such long ids."""
        return _is_folder(self.uri) or len(run.info.experiment_id) >= _FILE_STORES_ID_DIGITS

    def page_of(self, run: Any) -> str:
        """For a store that is no server, what follows the # is the place in `mlflow server`."""
        store = self.uri.rstrip("/") + "/" if is_server(self.uri) else public_part(_absolute(self.uri))
        page = f"{store}#/experiments/{run.info.experiment_id}/runs/{run.info.run_id}"
        workspace = self.target.destination.owner
        return f"{page}?workspace={quote(workspace)}" if workspace else page

    def find_run(self) -> Any:
        """None if there is none yet."""
        with self._opening():
            if id := self._known_id():
                return self._run_with(id)
            experiment = self._find_experiment()
            if experiment is None:
                return None
            found = self.client.search_runs(
                [experiment],
                filter_string=f"tags.`{_MARK}` = '{self._mark(self.target.id)}'",
                run_view_type=sdk.ViewType.ALL,
                order_by=["attributes.run_id"],
            )
            return self._run_with(found[0].info.run_id) if found else None

    def make_run(self) -> Any:
        target = self.target
        with self._opening():
            return self.client.create_run(
                self._find_experiment() or self._make_experiment(),
                start_time=int(target.started * 1000),
                tags={_MARK: self._mark(target.id), _ID: limits.fitted(target.id, limits.LONGEST_TAG)},
                run_name=limits.fitted(target.spec.name, limits.LONGEST_NAME),
            )

    def _is_ours(self, run: Any) -> bool:
        """Otherwise something else has made the run, and MLFLOW_RUN_ID has named it."""
        return bool(run.data.tags.get(_MARK) == self._mark(self.target.id))

    @contextlib.contextmanager
    def _opening(self) -> Iterator[None]:
        try:
            with self.calling():
                yield
        except RejectedError as error:  # no row is to blame, so a name may be
            raise BackendError(f"{error}. {self._advice('[--project NEW] [--entity WORKSPACE]')}") from None

    def _mark(self, id: str) -> str:
        """MLflow chooses its runs' ids, so ours is known by a tag: a hash, which needs no quoting in a search."""
        return hashlib.sha256(json.dumps([self.target.spec.account, id]).encode()).hexdigest()[:32]

    def _known_id(self) -> str | None:
        """A run that has been sent to is found by its id, since its experiment may have been renamed."""
        if earlier := re.search(r"#/experiments/[^/]+/runs/([\w-]+)", self.target.known_url or ""):
            return earlier[1]
        destination = self.target.destination
        return None if destination.id else destination.continues

    def _run_with(self, id: str) -> Any:
        try:
            with self.calling():
                run = self.client.get_run(id)
        except (errors.MissingError, RejectedError):
            raise StuckError(f"MLflow has no run {id!r}. {self._advice('--id NEW')}") from None
        if run.info.lifecycle_stage == "deleted":
            raise StuckError(DELETED)
        if not is_owners(self.target) and self._is_another_accounts(run):
            raise StuckError(f"the MLflow run {id!r} is another account's. {self._advice('--id NEW')}")
        return run

    def _is_another_accounts(self, run: Any) -> bool:
        """A lab's server may have no sign-in, and then only the daemon keeps its accounts apart."""
        tags = run.data.tags
        return _MARK in tags and not self._is_ours(run) and tags[_MARK] != self._mark(tags.get(_ID, ""))

    def _find_experiment(self) -> str | None:
        destination = self.target.destination
        if destination.project_id and not destination.project:
            experiment = self._experiment_with(destination.project_id)
        else:
            experiment = self.client.get_experiment_by_name(self._experiment_name())
        if experiment and experiment.lifecycle_stage == "deleted":
            raise StuckError(DELETED)
        return str(experiment.experiment_id) if experiment else None

    def _experiment_with(self, id: str) -> Any:
        try:
            with self.calling():
                return self.client.get_experiment(id)
        except (errors.MissingError, RejectedError):
            missing = f"MLflow has no experiment with the MLFLOW_EXPERIMENT_ID {id!r}"
            raise StuckError(f"{missing}. {self._advice('--project NAME')}") from None

    def _make_experiment(self) -> str:
        try:
            return str(self.client.create_experiment(self._experiment_name()))
        except sdk.MlflowException:
            if made_meanwhile := self._find_experiment():  # by another run of a sweep
                return made_meanwhile
            raise

    def _experiment_name(self) -> str:
        return limits.fitted(self.target.project, 500)

    def _advice(self, option: str) -> str:
        return how_to_move(self.target.user, self.target.spec.id, "mlflow", option)


def _absolute(uri: str) -> str:
    """So that the run's address says where it is."""
    if uri.startswith(_SQLITE):
        return _SQLITE + os.path.abspath(uri.removeprefix(_SQLITE))
    path = _local_path(uri)
    return os.path.abspath(path) if path else uri


def _is_folder(uri: str) -> bool:
    return urlsplit(uri).scheme in ("", "file") and uri != "databricks"


def _local_path(uri: str) -> Path | None:
    if uri.startswith(_SQLITE):
        return Path(unquote(uri.removeprefix(_SQLITE).partition("?")[0]))
    if not _is_folder(uri):
        return None
    return Path(unquote(urlsplit(uri).path) if uri.startswith("file:") else uri)


def _create_database(path: Path, scratch: Path) -> None:
    """It appears whole. MLflow builds one in many steps, which a kill, or a second exporter, would leave broken."""
    sdk.MlflowClient(f"{_SQLITE}{scratch}/new.db")
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=f".{path.name}-", dir=path.parent) as beside:
        draft = shutil.copy(scratch / "new.db", beside)
        with suppress(OSError):  # another was first, or there are no hard links here and MLflow makes it
            os.link(draft, path)
