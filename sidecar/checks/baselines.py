"""Baselines: the check on the untouched files. One that passed is stored, and one that failed lasts for its job."""

import os
from collections import defaultdict
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path

import anyio

from sidecar.base.text import one_line
from sidecar.checks.verdict import CANNOT_START, excuse_early_exit, status_of
from sidecar.config.models import Config
from sidecar.environments.command import CommandResult
from sidecar.permissions.policy import Policy
from sidecar.runners.report import Case, Report
from sidecar.version import __version__
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import digest_of

FOLDER = "baselines"
"""In the state folder."""
_REMEMBERED = 8


class Baselines:
    def __init__(self, state: Path | None) -> None:
        self._folder = state / FOLDER if state else None
        self._locks: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._known: dict[tuple[str, str], CommandResult] = {}

    async def of(self, key: str, job: str, run: Callable[[], Awaitable[CommandResult]]) -> tuple[CommandResult, bool]:
        """With whether this call has run it. `key` names all that it depends on, and with no key it is only the job's.

        Those who ask at once share one run. If that is cancelled, the next of them makes it.
        """
        name = key or job
        try:
            async with self._locks[name]:
                known = self._known.get((key, job)) or await anyio.to_thread.run_sync(self._load, key)
                if known:
                    return known, False
                result = await run()
                self._known[key, job] = result
                excuse_early_exit(result, result)
                for oldest in [*self._known][:-_REMEMBERED]:
                    del self._known[oldest]
                if status_of(result) == "passed":
                    await anyio.to_thread.run_sync(self._store, key, result)
                return result, True
        finally:
            if name in self._locks and not self._locks[name].locked():
                del self._locks[name]

    def _load(self, key: str) -> CommandResult | None:
        if not (self._folder and key):
            return None
        with suppress(OSError, TypeError, KeyError):
            stored = read_json(self._folder / f"{key}.json")
            os.utime(self._folder / f"{key}.json")
            if stored["cases"] is None:
                return CommandResult(code=0)
            cases = {name: Case(name, status, file) for name, status, file in stored["cases"]}
            return CommandResult(code=0, report=Report(cases, exits_early=stored["exits_early"]))
        return None

    def _store(self, key: str, result: CommandResult) -> None:
        if not (self._folder and key):
            return
        cases = result.report and [(case.id, case.status, case.file) for case in result.report.cases.values()]
        exits_early = bool(result.report and result.report.exits_early)
        with suppress(OSError):  # then it runs again next time
            self._folder.mkdir(mode=0o700, exist_ok=True)
            write_json(self._folder / f"{key}.json", {"cases": cases, "exits_early": exits_early})


def baseline_key(start: Snapshot, command: str, machine: str | None, policy: Policy, config: Config) -> str:
    """Nothing for the user's own files, whose ignored part no snapshot names."""
    if start.store is None:
        return ""
    children = config.children
    if machine:
        setup = config.environment(machine).setup
    else:
        setup = children.worktree_setup
    terms = (policy.model_dump_json(), children.access.model_dump_json(), os.environ.get("PATH"), __version__)
    return digest_of(repr((start.digest, command, machine, setup, terms)))


def remove_unused(state: Path, since: float) -> None:
    for file in (state / FOLDER).glob("*"):
        with suppress(OSError):
            if file.stat().st_mtime < since:
                file.unlink()


def outside_cause(baseline: CommandResult) -> str:
    """Why it has failed, if no change to the code is likely to fix that."""
    if baseline.passed:
        return ""
    if baseline.fault or baseline.obstacle:
        return baseline.fault or baseline.obstacle
    if baseline.code is None:
        return "it ran past children.check_timeout_s."
    if baseline.code in CANNOT_START:
        return f"a program was not found, or cannot be run ({one_line(baseline.output.text()[-300:])})."
    if baseline.services or baseline.lacked:
        return " ".join(baseline.notes)
    return ""
