"""Keeps from a vendor what the job has switched off with that vendor's own settings."""

import dataclasses
import fnmatch
import re
from collections.abc import Iterable, Sequence
from typing import Any

from msgspec import structs

from ranklog._contract.privacy import ARGUMENTS, CONSOLE, DISK, MORE_FIGURES, NETWORK, PROCESS, Privacy
from ranklog._contract.protocol import Hello
from ranklog._contract.records import Console
from ranklog._contract.views import Failure

from ..backends.interface import AlertMessage
from ..store.journal import Journal, Observation, StoredFiles

IGNORED_FILE = "the job's ignore_globs match it"
_NO_TRACEBACK = "its traceback is withheld, as its console is"
_HOST = re.compile(r"[\w-]+(?:\.[\w-]+)*")
_GPU_FIGURE = re.compile(r"gpu\.([0-9]{1,6})\.(.+)")


class Withholding:
    """A switch that any process of any attempt has set holds for the whole run."""

    def __init__(self, hellos: Iterable[Hello], backend: str) -> None:
        self._withheld: set[str] = set()
        self._replaced: dict[str, str] = {}
        self._globs: set[str] = set()
        self._gpus: set[int] = set()
        hosts: dict[str, None] = {}
        for hello in hellos:
            privacy = hello.run.privacy.get(backend, Privacy())
            self._withheld.update(privacy.withheld)
            self._replaced = privacy.replaced | self._replaced
            self._globs.update(privacy.ignored_files)
            self._gpus.update(privacy.gpus)
            hosts[hello.host] = None
        self._aliases = self._name_hosts(list(hosts))

    @classmethod
    def of(cls, journal: Journal, backend: str) -> "Withholding":
        """Call it in the transaction that reads what is to be sent."""
        return cls((writer.hello for writer in journal.writers()), backend)

    def environment(self, facts: dict[str, Any]) -> dict[str, Any]:
        shown = {name: fact for name, fact in facts.items() if name not in self._withheld}
        shown |= {name: text for name, text in self._replaced.items() if name in shown}
        if "host" in self._replaced:  # the job chose that name in order to have it shown
            shown["host"] = self._replaced["host"]
        if isinstance(shown.get("command"), list) and shown["command"]:
            program, *arguments = shown["command"]
            shown["command"] = [self._replaced.get("program", program)]
            if ARGUMENTS not in self._withheld:
                shown["command"] += arguments
        return shown

    def observations(self, observations: Sequence[Observation]) -> list[Observation]:
        shown = []
        for observation in observations:
            record = observation.record
            host = self._aliases.get(observation.host, observation.host)
            if isinstance(record, Console):
                if CONSOLE not in self._withheld:
                    shown.append(observation._replace(host=host))
            elif figures := {name: value for name, value in record.data.items() if self._shows_figure(name)}:
                shown.append(observation._replace(host=host, record=structs.replace(record, data=figures)))
        return shown

    def shows_time(self) -> bool:
        """Where the time went counts as a figure of the process."""
        return PROCESS not in self._withheld

    def failure(self, failure: Failure | None) -> Failure | None:
        if failure is None:
            return None
        message = _NO_TRACEBACK if CONSOLE in self._withheld else self._without_hosts(failure.message)
        return structs.replace(failure, host=self._aliases.get(failure.host, failure.host), message=message)

    def alert(self, news: AlertMessage) -> AlertMessage:
        is_scripts_own = news.title is not None
        return news if is_scripts_own else dataclasses.replace(news, text=self._without_hosts(news.text))

    def ignores(self, item: StoredFiles) -> bool:
        """As in W&B, no artifact is ever ignored."""
        return item.record.type is None and any(_matches(item.record.name, glob) for glob in self._globs)

    def _name_hosts(self, hosts: list[str]) -> dict[str, str]:
        """What stands for each, where its own name is not to be shown."""
        if "host" not in self._withheld and "host" not in self._replaced:
            return {}
        name = self._replaced.get("host", "node")
        return {host: f"{name}-{number}" if number else name for number, host in enumerate(hosts)}

    def _without_hosts(self, text: str) -> str:
        return _HOST.sub(lambda word: self._aliases.get(word[0], word[0]), text)

    def _shows_figure(self, name: str) -> bool:
        if of_gpu := _GPU_FIGURE.fullmatch(name):
            if self._gpus and int(of_gpu[1]) not in self._gpus:
                return False
            name = f"gpu.{of_gpu[2]}"
        group = next((each for each in (DISK, NETWORK, PROCESS) if name.startswith(each)), None)
        return (group or MORE_FIGURES.get(name, name)) not in self._withheld


def _matches(name: str, glob: str) -> bool:
    """As Go's `filepath.Match`, which W&B uses: no wildcard matches a slash, and `[^a]` is any character but `a`."""
    parts = name.split("/")
    patterns = glob.replace("[^", "[!").split("/")
    return len(parts) == len(patterns) and all(map(fnmatch.fnmatchcase, parts, patterns))
