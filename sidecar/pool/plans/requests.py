"""From a plan's task to its request. It blocks, as finding a role does."""

from pathlib import Path

from sidecar.base.jsonio import Json
from sidecar.brief.plan import Plan, Task, overridden
from sidecar.brief.request import DIFF_TASK, DelegateRequest
from sidecar.brief.roles import with_role
from sidecar.config.models import Config
from sidecar.config.reading import validated
from sidecar.permissions.policy import can_write
from sidecar.pool.admission.granting import READING_POLICY

_FOR_EDITS = ("check", "no_worse", "protect", "tries", "first", "judge", "worktree")
"""The defaults that a task which edits nothing does without."""


def options_of(plan: Plan, task: Task) -> Json:
    options = overridden(plan.shared, task.options)
    if "role" in options:
        options.setdefault("task", DIFF_TASK)
    return options


def request_for(plan: Plan, task: Task, config: Config, cwd: Path, where: str = "the plan") -> DelegateRequest:
    """It edits in a worktree, unless its role or its policy does not let it edit."""
    options = options_of(plan, task)
    if "role" in options and "policy" not in task.options:
        options.pop("policy", None)
    request = with_role(validated(DelegateRequest, options, f"{where}: {task.name}"), config, cwd)
    policy = READING_POLICY if request.implied.reads_only else request.policy
    changes: Json = {"queue": True}
    if policy is None and "worktree" in task.options and not request.worktree:
        changes["policy"] = policy = READING_POLICY
    if policy is None or can_write(config.policy(policy), sandboxed=True):
        changes["worktree"] = True
    else:
        unwanted = [name for name in _FOR_EDITS if name not in task.options and name in plan.shared]
        changes |= {name: DelegateRequest.model_fields[name].default for name in unwanted}
        changes["worktree"] = bool(request.on or changes.get("worktree", request.worktree))
        if "engines" not in task.options:
            changes["engines"] = request.engines[:1]
    request = request.model_copy(update=changes)
    if plan.by_user and ("check" in task.options or "check" not in plan.given):  # the user has not typed it
        return request.implying(options=request.implied.options | {"check"})
    return request
