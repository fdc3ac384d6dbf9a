"""`apply` and `land`, for the stored attempts of any session."""

import json
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.text import listed, printable
from sidecar.checks.baselines import Baselines
from sidecar.child.grant import FollowUp
from sidecar.cli.flags import configured
from sidecar.cli.process import complain
from sidecar.cli.records.latest import is_short_id, stored_id
from sidecar.cli.records.project import SHORT_ID, project_jobs
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.records.worktrees import attempt_and_record, config_file_of, operations_on, patiently, report
from sidecar.config.reading import validated
from sidecar.environments.machines import Machines
from sidecar.events import AcpOutcome, LandResult
from sidecar.landing import queue
from sidecar.landing.candidate import Candidate, CheckFailed
from sidecar.landing.choosing import passed_among
from sidecar.landing.request import NOTHING_PASSED, ApplyRequest, LandRequest
from sidecar.landing.retries import land_all
from sidecar.landing.stage import LandingContext
from sidecar.landing.wording import landing_lines
from sidecar.process.bounds import grouped
from sidecar.workspaces.apply.transaction import ApplyResult
from sidecar.workspaces.manager import WorkspaceManager


class _StoredAttempts:
    def __init__(self, file: str | None) -> None:
        self._file = file
        self._manager = WorkspaceManager(folders.state_folder())
        self._baselines = Baselines(self._manager.state)

    def candidate(self, name: str) -> Candidate:
        worktree, row = attempt_and_record(self._manager, name)
        return Candidate.of(name, operations_on(worktree, self._manager, self._file), row)

    @asynccontextmanager
    async def context_for(self, candidate: Candidate) -> AsyncIterator[LandingContext]:
        """Its checks are held to the config's limits, and their processes end with the block."""
        worktree = candidate.operations.worktree
        worktree.find_project(Path.cwd())
        config = configured(self._file or config_file_of(worktree), folder=str(worktree.project / worktree.meta.prefix))
        excess = []

        def on_excess(limit: str) -> None:
            excess.append(limit)
            scope.cancel()

        with anyio.CancelScope() as scope:
            async with grouped(set()) as bound:
                bound(config.limits.max_memory_mb, config.limits.max_processes, on_excess)
                yield LandingContext(config, self._manager, Machines(config, self._manager), self._baselines)
                return
        raise Refused(f"nothing was applied: the check was stopped, since {excess[0]}. Raise that limit")

    async def land(
        self, names: Sequence[str], accepted: dict[str, list[str]], options: queue.LandOptions
    ) -> queue.Outcome:
        candidates = list(map(self.candidate, names))
        for candidate in candidates:
            candidate.accepted = accepted.get(candidate.name, ())
        async with self.context_for(candidates[0]) as context:
            return await queue.land(context, candidates, options)

    async def accepts(self, candidate: Candidate, names: list[str]) -> bool:
        if not (sys.stdin.isatty() and sys.stderr.isatty()):
            return False
        from sidecar.cli.terminal import typed_line

        patch = (await candidate.operations.diff(only=names, binary=False)).decode(errors="replace")
        words = f"{candidate.name} changes {listed(names)}, which would run by itself.\n{patch}Land it? [y/N] "
        typed = await typed_line(lambda: print(printable(words), end="", file=sys.stderr, flush=True))
        return typed.strip().lower() in ("y", "yes")

    async def send(self, name: str, message: FollowUp) -> AcpOutcome:
        from sidecar.cli.control.naming import named, require_user
        from sidecar.cli.control.sending import Sending

        require_user("land --retries")
        found = named(name)
        print(f"{name} goes back to its child, with the present files.", file=sys.stderr, flush=True)
        return await Sending(found.session, found.one(), message, self._file, None).outcome()


def apply_command(prefix: str | None, options: dict[str, Any], file: str | None) -> int:
    request = validated(ApplyRequest, options, "apply")
    attempts = _StoredAttempts(file)
    candidate = attempts.candidate(stored_id(prefix, edits=True))
    if prefix is None or is_short_id(prefix):
        candidate.name = candidate.record_id[:SHORT_ID]
    candidate.paths = request.paths
    candidate.accepted = None

    async def apply() -> ApplyResult:
        terms = await queue.options_for(candidate.operations, request, by_user=True, is_typed=True)
        async with attempts.context_for(candidate) as context:
            return await queue.apply(context, candidate, terms)

    try:
        applied = patiently(apply, "nothing was applied")
    except CheckFailed as error:
        print(error.details, file=sys.stderr)
        complain(error)
        return error.exit_code
    return report(applied, "Applied:", "Nothing was applied." if applied.notes else "There were no changes to apply.")


def land_command(options: dict[str, Any], output: str, file: str | None) -> int:
    request = validated(LandRequest, options, "land")
    attempts = _StoredAttempts(file)
    candidates = list(map(attempts.candidate, map(stored_id, request.child_ids)))
    names = [candidate.record_id[:SHORT_ID] for candidate in candidates]
    if request.passed:
        names += _passed()

    async def land() -> LandResult:
        if not names:
            return LandResult(notes=[NOTHING_PASSED])
        operations = attempts.candidate(names[0]).operations
        terms = await queue.options_for(operations, request, by_user=True, is_typed=False)
        return await land_all(attempts, names, terms, request.retries)

    result = patiently(land, "what had not landed yet is as it was")
    if output == "json":
        print(json.dumps(result.model_dump()))
    else:
        print(printable("\n".join(landing_lines(result, by_record=True, was_retried=bool(request.retries)))))
    return CheckFailed.exit_code if result.set_aside else 0


def _passed() -> list[str]:
    """Oldest first."""
    with opened_store() as store:
        jobs = [each for each in project_jobs(store) if not each.is_running]
    return [row.id[:SHORT_ID] for each in jobs for row in passed_among([each.job], each.rows)]
