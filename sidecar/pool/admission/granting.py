"""What a request is granted: its policy, its folders and its check, and whether that takes the user's yes."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.checks.check import Check
from sidecar.child.child import Child
from sidecar.child.grant import Clearance, Grant, Progress
from sidecar.config.models import AUTO, Config
from sidecar.environments.protocol import Machine
from sidecar.history.seed import Seed
from sidecar.permissions.fence import Fence
from sidecar.permissions.judge import Action, judge
from sidecar.permissions.policy import Policy, can_write, narrowed, within

WORKTREE_POLICY = "edit"
READING_POLICY = "review"


@dataclass(frozen=True)
class Admission:
    """What each attempt of a job starts with."""

    policy_name: str
    grant: Grant
    progress: Progress
    seed: Seed | None = None

    @property
    def needs_yes(self) -> bool:
        return self.progress.cleared_for == "nobody"

    def granting(self, **more: object) -> "Admission":
        return replace(self, grant=self.grant.model_copy(update=more))


@dataclass(frozen=True)
class Applicant:
    """Who asks, and where."""

    config: Config
    default_policy: str
    parent: Child | None
    """A caller that is itself a child, and can grant no more than it has."""
    by_user: bool
    fence: Fence
    machine: Machine

    @property
    def unasked(self) -> Clearance:
        """The clearance of what only the user may pick."""
        return "user" if self.by_user else "nobody"


class _Chosen(NamedTuple):
    name: str
    policy: Policy
    cleared_for: Clearance
    needs_sandbox: bool = False


async def grant(request: DelegateRequest, applicant: Applicant) -> Admission:
    parent = applicant.parent
    if parent and request.diff and parent.grant.policy.decide("read", sandboxed=parent.sandboxed) != "allow":
        raise Refused(f"your policy ({parent.record.row.policy}) does not allow read, so you cannot attach a diff")
    name, policy, cleared_for, needs_sandbox = _within_role(
        await _policy(request, applicant), request, applicant.config
    )
    added = [_added_folder(applicant.fence, each) for each in request.add_dir]
    applicant.machine.require_folders_and_servers(added, request.mcp)
    if added or request.mcp or applicant.machine.needs_yes:
        cleared_for = applicant.unasked
    if parent:
        added += parent.grant.added
        policy = policy.model_copy(update={"hidden": tuple(dict.fromkeys(parent.grant.policy.hidden + policy.hidden))})
    granted = Grant(
        check=check_for(request, policy, applicant),
        policy=policy,
        added=tuple(dict.fromkeys(added)),
        timeout_s=request.timeout_s,
        needs_sandbox=needs_sandbox,
        in_worktree=request.worktree,
        on=request.on,
        in_plan=bool(parent and parent.grant.in_plan),
    )
    progress = Progress(background=request.background, by_user=applicant.by_user, cleared_for=cleared_for)
    return Admission(name, granted, progress)


async def _policy(request: DelegateRequest, applicant: Applicant) -> _Chosen:
    config = applicant.config
    parent = applicant.parent
    name = request.policy or (WORKTREE_POLICY if request.worktree else applicant.default_policy)
    policy = config.policy(name)
    if parent and not within(policy, parent.grant.policy):
        own = parent.record.row.policy
        if request.policy or request.worktree:
            raise Refused(f"the policy {name} grants more than your own ({own}); choose a narrower one")
        return _Chosen(own, parent.grant.policy, parent.progress.cleared_for)
    if name == applicant.default_policy or name in config.children.allowed_policies:
        return _Chosen(name, policy, "all")
    if request.worktree and name == WORKTREE_POLICY and await applicant.machine.will_confine(policy):
        return _Chosen(name, policy, "all", needs_sandbox=not applicant.by_user)
    return _Chosen(name, policy, applicant.unasked)


def _within_role(chosen: _Chosen, request: DelegateRequest, config: Config) -> _Chosen:
    if not request.implied.reads_only:
        return chosen
    most = config.policy(READING_POLICY)
    if within(chosen.policy, most):
        return chosen
    if within(most, chosen.policy):
        name = READING_POLICY
    else:
        name = f"{chosen.name}, within {READING_POLICY}"
    return chosen._replace(name=name, policy=narrowed(chosen.policy, most))


def check_for(request: DelegateRequest, policy: Policy, applicant: Applicant) -> Check | None:
    settings = applicant.config.children
    command = request.check
    if command is None and can_write(policy, sandboxed=True):
        command = settings.check
    for option in ("apply", "first", "judge", "protect"):
        if getattr(request, option) and not request.worktree:
            raise ConfigError(f"{option} needs a worktree; add --worktree")
        if getattr(request, option) and option != "protect" and not command:
            raise ConfigError(f"{option} needs a check; add --check COMMAND")
    if request.no_worse and not command:
        raise ConfigError("no_worse needs a check; add --check COMMAND")
    if request.judge and request.judge not in (AUTO, *applicant.config.engines):
        applicant.config.engine(request.judge.partition(":")[0])
    if not command:
        return None
    return Check(
        command=command,
        retries=settings.check_retries if request.retries is None else request.retries,
        no_worse=settings.no_worse if request.no_worse is None else request.no_worse,
        is_users=command == settings.check or (applicant.by_user and "check" not in request.implied.options),
    )


async def weigh_check(granted: Admission, request: DelegateRequest, applicant: Applicant) -> tuple[Admission, bool]:
    """A check that the user has not typed gets no right that the child's policy lacks. Says whether to ask them."""
    policy = granted.grant.policy
    if granted.grant.check is None:
        return granted, False
    command = granted.grant.check.command
    if granted.grant.in_worktree:
        await applicant.machine.require_own_code(command, applicant.fence.roots[0], policy)
    is_supplied = request.check and "check" not in request.implied.options
    if is_supplied and applicant.by_user:
        return granted, False
    action = Action(("execute",), raw_input={"command": command})
    decision = judge(action, policy, applicant.fence, sandboxed=False).decision
    outside = decision
    is_confined = await applicant.machine.will_confine(policy)
    if is_confined:
        if is_supplied:
            decision = judge(action, policy, applicant.fence, sandboxed=True).decision
        else:
            decision = "allow"
    if decision == "reject":
        shown = one_line(command, 200)
        raise Refused(f"the policy {granted.policy_name} does not allow the check `{shown}`; choose one that does")
    if is_confined and outside != "allow":
        granted = granted.granting(needs_sandbox=True)
    return granted, decision == "ask"


def _added_folder(fence: Fence, name: str) -> str:
    folder = None
    if "\0" not in name:
        folder = Path(os.path.realpath(fence.roots[0] / os.path.expanduser(name)))
    if not (folder and folder.is_dir()):
        raise ConfigError(f"add_dir: {one_line(name, 200)} is no folder; name one that exists")
    if any(folder.is_relative_to(hidden.resolve()) for hidden in fence.hidden):
        raise Refused(f"add_dir: {folder} is hidden from agents; name another folder")
    return str(folder)
