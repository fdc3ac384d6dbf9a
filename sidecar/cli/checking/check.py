"""`acp-sidecar check`."""

import json
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.redact import masked
from sidecar.base.text import printable
from sidecar.checks.standalone import StandaloneCheck
from sidecar.child.grant import Grant, Terms
from sidecar.cli.flags import configured
from sidecar.cli.process import complain
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.worktrees import attempt_and_record
from sidecar.cli.signals import on_signal
from sidecar.config.models import Config
from sidecar.permissions.policy import Policy
from sidecar.pool.admission.granting import WORKTREE_POLICY
from sidecar.pool.summary import test_lines
from sidecar.process.bounds import grouped
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.worktree import Worktree

CHECK_FAILED = 7


def check_command(prefix: str | None, command: str | None, sandbox: str | None, output: str, file: str | None) -> int:
    if prefix is None:
        config = configured(file, sandbox=sandbox)
        check = check_of_present_files(_required(command or config.children.check, config), config)
    else:
        check = _check_of_attempt(prefix, command, sandbox, file)
    result = check.verdict.result()
    notes = [*masked(check.config.notes), *check.verdict.all_notes]
    if output == "json":
        print(json.dumps(result.model_dump() | {"notes": notes}))
    else:
        print(result.output, end="\n" if result.output else "", flush=True)
        print(printable("\n".join([verdict_words(check), *test_lines(result), *notes])), file=sys.stderr)
    return 0 if check.verdict.has_passed else CHECK_FAILED


def check_of_present_files(command: str, config: Config, cwd: Path | None = None) -> StandaloneCheck:
    check = StandaloneCheck(command, config, WorkspaceManager(folders.state_folder()), config.policy(WORKTREE_POLICY))
    _until_interrupted(partial(check.on_present_files, cwd or folders.project_folder(".")), config)
    return check


@dataclass(frozen=True)
class StoredAttempt:
    """With the rights that its child had."""

    worktree: Worktree
    config: Config
    grant: Grant
    policy: Policy
    requires_sandbox: bool


def stored_attempt(manager: WorkspaceManager, prefix: str, sandbox: str | None, file: str | None) -> StoredAttempt:
    worktree, row = attempt_and_record(manager, prefix)
    worktree.find_project(Path.cwd())
    config = configured(file, folder=str(worktree.project / worktree.meta.prefix), sandbox=sandbox)
    terms = Terms.of(row) if row else None
    if terms and not terms.grant.damaged:
        grant = terms.grant
    else:
        grant = Grant(policy=config.policy(WORKTREE_POLICY))
    policy = grant.policy
    if sandbox or grant.needs_sandbox:
        policy = policy.model_copy(update={"sandbox": sandbox or "required"})
    engine = config.engines.get(row.engine) if row else None
    may_go_without = (terms and terms.progress.unconfined) or (engine and not engine.needs_sandbox)
    return StoredAttempt(worktree, config, grant, policy, not may_go_without)


def _check_of_attempt(prefix: str, command: str | None, sandbox: str | None, file: str | None) -> StandaloneCheck:
    manager = WorkspaceManager(folders.state_folder())
    attempt = stored_attempt(manager, stored_id(prefix), sandbox, file)
    if attempt.worktree.meta.state == "applied":
        raise Refused(f"{prefix} has been applied. To check your present files, run `acp-sidecar check` with no id")
    config = attempt.config
    grant = attempt.grant
    own = grant.check.command if grant.check else None
    check = StandaloneCheck(_required(command or own or config.children.check, config), config, manager, attempt.policy)
    if grant.check:
        check.no_worse = grant.check.no_worse
    else:
        check.no_worse = config.children.no_worse
    check.is_users = check.command != own or bool(grant.check and grant.check.is_users)
    work = partial(check.on_attempt, attempt.worktree, grant.on, requires_sandbox=attempt.requires_sandbox)
    _until_interrupted(work, config)
    return check


def _required(command: str | None, config: Config) -> str:
    if not (command and command.strip()):
        for note in config.notes:
            complain(note)
        raise ConfigError("there is no check to run; add --check COMMAND, or run `acp-sidecar init`")
    return command


def verdict_words(check: StandaloneCheck) -> str:
    if check.verdict.has_passed:
        return f"The check `{masked(check.command)}` passed."
    return check.verdict.failure_words(check.config.children.check_timeout_s)


def _until_interrupted(work: Callable[[], Awaitable[None]], config: Config) -> None:
    """A signal or a limit ends its processes, and removes its copy."""
    excess: list[str] = []

    async def run() -> None:
        with anyio.CancelScope() as scope, on_signal(scope.cancel):

            def on_excess(limit: str) -> None:
                excess.append(limit)
                scope.cancel()

            async with grouped(set()) as bound:
                bound(config.limits.max_memory_mb, config.limits.max_processes, on_excess)
                return await work()
        if excess:
            raise Refused(f"the check was stopped: {excess[0]}. Raise that limit")
        raise KeyboardInterrupt

    anyio.run(run)
