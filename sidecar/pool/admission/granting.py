"""Admission: whether a child may start, and on what terms."""

import os
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import anyio

from sidecar.agents.connection.confinement import sandbox_under
from sidecar.agents.connection.variables import PARENT_VARIABLE
from sidecar.agents.requests.asking import who
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.text import clip, one_line, printable
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import Check, Child, Clearance, Terms
from sidecar.config.models import ChildSettings, Config
from sidecar.events import Ask
from sidecar.history.entries import Delegated, Entry
from sidecar.history.seed import Seed
from sidecar.permissions.fence import Fence
from sidecar.permissions.judge import Action, judge
from sidecar.permissions.policy import Policy, can_write, narrowed, within
from sidecar.progress.tree import repeated_delegation
from sidecar.workspaces.layout.fences import repository_around

WORKTREE_POLICY, READING_POLICY = "edit", "review"


@dataclass(frozen=True)
class Grant:
    policy_name: str
    terms: Terms
    needs_yes: bool
    seed: Seed | None = None

    @property
    def by_user(self) -> bool:
        return self.terms.by_user


def check_caps(caps: ChildSettings, *, depth: int, running: int, total: int | None) -> None:
    if outer := os.environ.get(PARENT_VARIABLE):
        raise Refused(
            f"this acp-sidecar runs inside child {outer} of another, whose caps hold for the whole tree; "
            "only that one's tools can start children, as far as its children.max_depth allows"
        )
    if depth > caps.max_depth:
        raise Refused(f"children.max_depth ({caps.max_depth}) is reached; do the work yourself")
    if running >= caps.max_parallel:
        raise Refused(
            f"children.max_parallel ({caps.max_parallel}) is reached; wait for a child to end, or stop one, "
            "or delegate with `queue: true`"
        )
    if total is not None and total >= caps.max_total:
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
    elif request.worktree and name == WORKTREE_POLICY and await _is_confined(policy, request):
        cleared_for, needs_sandbox = "all", not by_user
    if request.implied.reads_only and not within(policy, most := config.policy(READING_POLICY)):
        name = READING_POLICY if within(most, policy) else f"{name}, within {READING_POLICY}"
        policy = narrowed(policy, most)
    added = [_added_folder(fence, each) for each in request.add_dir]
    if request.on and config.environment(request.on) and (added or request.mcp):
        raise ConfigError("add_dir and mcp name things of this machine, which a child on another cannot have")
    if added or request.mcp or (request.on and request.on not in config.children.allowed_environments):
        cleared_for = "user" if by_user else "nobody"
    if parent:
        added += parent.terms.added
        policy = policy.model_copy(update={"hidden": tuple(dict.fromkeys(parent.terms.policy.hidden + policy.hidden))})
    default_check = config.children.check if can_write(policy, sandboxed=True) else None
    command = default_check if request.check is None else request.check
    retries = config.children.check_retries if request.retries is None else request.retries
    for option, given in {"apply": request.apply, "first": request.first, "protect": request.protect}.items():
        if given and not (request.worktree and (command or option == "protect")):
            lacking = "a check" if request.worktree else "a worktree"
            raise ConfigError(f"{option} needs {lacking}; add --{lacking[2:]}{' COMMAND' * request.worktree}")
    is_users = command == config.children.check or (by_user and "check" not in request.implied.options)
    terms = Terms(
        check=Check(command=command, retries=retries, is_users=is_users) if command else None,
        policy=policy,
        added=tuple(dict.fromkeys(added)),
        model=request.model,
        timeout_s=request.timeout_s,
        background=request.background,
        by_user=by_user,
        needs_sandbox=needs_sandbox,
        cleared_for=cleared_for,
        in_worktree=request.worktree,
        on=request.on,
    )
    return Grant(name, terms, cleared_for == "nobody")


async def weigh_check(granted: Grant, request: DelegateRequest, fence: Fence, config: Config) -> tuple[Grant, bool]:
    """A check that the user has not typed gets no right that the child's policy lacks. Says whether to ask them."""
    terms, name = granted.terms, granted.policy_name
    if terms.check is None:
        return granted, False
    from sidecar.checks import users_code

    command, sandbox = terms.check.command, await _is_confined(terms.policy, request)
    backend = (await sandbox_under(terms.policy))[0] if not terms.on else None
    tops = (
        repository_around(fence.roots[0])
        if terms.in_worktree and not (terms.on or (backend and backend.overlays))
        else []
    )
    if tops:
        asked = partial(users_code.by_the_command, command, tops[0], set_up=bool(config.children.worktree_setup))
        if cause := await anyio.to_thread.run_sync(asked):
            raise Refused(
                f"without the sandbox on Linux, this check would test your own code in {tops[0]} and not the child's: "
                f"{cause}. {users_code.FIX}"
            )
    supplied = request.check and "check" not in request.implied.options
    if supplied and granted.by_user:
        return granted, False
    action = Action(("execute",), raw_input={"command": command})
    inside, outside = (judge(action, terms.policy, fence, sandboxed=each).decision for each in (True, False))
    decision = outside if not sandbox else inside if supplied else "allow"
    if decision == "reject":
        raise Refused(f"the policy {name} does not allow the check `{one_line(command, 200)}`; choose one that does")
    if sandbox and outside != "allow":
        granted = replace(granted, terms=terms.model_copy(update={"needs_sandbox": True}))
    return granted, decision == "ask"


def question_without_sandbox(caller: str, engine: str, cause: str) -> Ask:
    question = "There is no sandbox. Run children with all your rights, and with your secrets in their reach?"
    return Ask(child_id=caller, engine=engine, tool_kind="other", question=question, detail=cause)


def question_to_check(caller: str, caller_engine: str, granted: Grant) -> Ask:
    assert granted.terms.check
    asker = "Your config" if granted.by_user else who(caller, caller_engine)
    question = f"{asker} wants a child's work checked with a command (execute)"
    command = printable(granted.terms.check.command)
    return Ask(child_id=caller, engine=caller_engine, tool_kind="execute", question=question, command=command)


async def _is_confined(policy: Policy, request: DelegateRequest) -> bool:
    """A far side is taken at its word only once it has the child, which must then require the sandbox."""
    return policy.sandbox != "off" if request.on else bool((await sandbox_under(policy))[0])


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
    where += f" on {request.on}" if request.on else ""
    more = ", with more folders" if request.add_dir else ""
    more += f", with the MCP servers {', '.join(request.mcp)}" if request.mcp else ""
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
