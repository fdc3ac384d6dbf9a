"""Admission: whether a child may start, and on what terms."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from sidecar.agents.connection.confinement import sandbox_under
from sidecar.agents.connection.launch import PARENT_VARIABLE
from sidecar.agents.requests.asking import who
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.text import clip, one_line, printable
from sidecar.child.child import Child, Clearance, Terms
from sidecar.child.request import DelegateRequest
from sidecar.config.models import ChildSettings, Config
from sidecar.events import Ask
from sidecar.history.entries import Delegated, Entry
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import can_write, within
from sidecar.progress.tree import repeated_delegation

WORKTREE_POLICY = "edit"


@dataclass(frozen=True)
class Grant:
    policy_name: str
    terms: Terms
    needs_yes: bool


def check_caps(caps: ChildSettings, *, depth: int, running: int, total: int) -> None:
    if outer := os.environ.get(PARENT_VARIABLE):
        raise Refused(
            f"this acp-sidecar runs inside child {outer} of another, whose caps hold for the whole tree; "
            "only that one's tools can start children, as far as its children.max_depth allows"
        )
    if depth > caps.max_depth:
        raise Refused(f"children.max_depth ({caps.max_depth}) is reached; do the work yourself")
    if running >= caps.max_parallel:
        raise Refused(f"children.max_parallel ({caps.max_parallel}) is reached; wait for a child to end, or stop one")
    if total >= caps.max_total:
        raise Refused(
            f"children.max_total ({caps.max_total}) is reached for this user message; report back to the user"
        )


def too_long(config: Config) -> Refused:
    return Refused(
        f"the task is longer than limits.max_line_bytes ({config.limits.max_line_bytes}); "
        "put the text in a file of the project, and name that file in the task"
    )


def check_size(config: Config, task: str) -> None:
    limit = config.limits.max_line_bytes
    if len(task) > limit or (len(task) > limit // 4 and len(task.encode(errors="replace")) > limit):
        raise too_long(config)


def check_repeats(config: Config, task: str, epoch: Iterable[Entry]) -> None:
    earlier = [(entry.task, entry.outcome) for entry in epoch if isinstance(entry, Delegated)]
    if way := repeated_delegation(config.circuit, task, earlier):
        raise Refused(
            f"repeated_delegation: {config.circuit.repeated_delegation} children have failed the same way ({way}) on "
            "much the same task; change the approach, or report to the user"
        )


async def grant(
    config: Config, request: DelegateRequest, default: str, parent: Child | None, by_user: bool, fence: Fence
) -> Grant:
    """`parent` is a caller that is itself a child, and can grant no more than it has."""
    check_size(config, request.task)
    name = request.policy or (WORKTREE_POLICY if request.worktree else default)
    policy = config.policy(name)
    if parent and request.diff and not _reads_unasked(parent):
        raise Refused(f"your policy ({parent.record.row.policy}) does not allow read, so you cannot attach a diff")

    cleared_for: Clearance = "user" if by_user else "nobody"
    needs_sandbox = False
    if parent and not within(policy, parent.terms.policy):
        if request.policy or request.worktree:
            own = parent.record.row.policy
            raise Refused(f"the policy {name} grants more than your own ({own}); choose a narrower one")
        name, policy, cleared_for = parent.record.row.policy, parent.terms.policy, parent.terms.cleared_for
    elif name == default or name in config.children.allowed_policies:
        cleared_for = "all"
    elif request.worktree and name == WORKTREE_POLICY and (await sandbox_under(policy))[0]:
        cleared_for, needs_sandbox = "all", not by_user
    added = [_added_folder(fence, each) for each in request.add_dir]
    if added:
        cleared_for = "user" if by_user else "nobody"
    if parent:
        added += parent.terms.added
        policy = policy.model_copy(update={"hidden": tuple(dict.fromkeys(parent.terms.policy.hidden + policy.hidden))})
    terms = Terms(
        policy=policy,
        added=tuple(dict.fromkeys(added)),
        model=request.model,
        timeout_s=request.timeout_s,
        background=request.background,
        by_user=by_user,
        needs_sandbox=needs_sandbox,
        cleared_for=cleared_for,
        in_worktree=request.worktree,
    )
    return Grant(name, terms, needs_yes=cleared_for == "nobody")


def _added_folder(fence: Fence, name: str) -> str:
    folder = Path(os.path.realpath(fence.roots[0] / os.path.expanduser(name))) if "\0" not in name else None
    if not (folder and folder.is_dir()):
        raise ConfigError(f"add_dir: {one_line(name, 200)} is no folder; name one that exists")
    if any(folder.is_relative_to(hidden.resolve()) for hidden in fence.hidden):
        raise Refused(f"add_dir: {folder} is hidden from agents; name another folder")
    return str(folder)


def _reads_unasked(child: Child) -> bool:
    return child.terms.policy.decide("read", sandboxed=child.sandboxed) == "allow"


def question(caller: str, caller_engine: str, engine: str, granted: Grant, request: DelegateRequest) -> Ask:
    where = "a worktree" if request.worktree else "the project"
    more = ", with more folders" if request.add_dir else ""
    asker = who(caller, caller_engine)
    return Ask(
        child_id=caller,
        engine=caller_engine,
        tool_kind="edit" if can_write(granted.terms.policy, sandboxed=True) else "other",
        question=f"{asker} wants to start {engine} in {where} under policy {granted.policy_name}{more}",
        paths=list(map(printable, granted.terms.added)) if request.add_dir else [],
        detail=printable(clip(request.task, 4000)),
    )


def question_to_send(caller: str, caller_engine: str, child: Child, message: str) -> Ask:
    """A message is a task too, so it is no way around the user's yes."""
    asker, policy = who(caller, caller_engine), child.record.row.policy
    return Ask(
        child_id=caller,
        engine=caller_engine,
        tool_kind="edit" if can_write(child.terms.policy, sandboxed=True) else "other",
        question=f"{asker} wants to instruct your child {child.id} ({child.engine}), which has policy {policy}",
        detail=printable(clip(message, 4000)),
    )
