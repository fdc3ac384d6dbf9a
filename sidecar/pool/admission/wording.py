"""The questions that admission puts to the user."""

from sidecar.agents.requests.asking import who
from sidecar.base.text import clip, printable
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import Child
from sidecar.events import Ask
from sidecar.permissions.policy import can_write
from sidecar.pool.admission.granting import Admission


def question_without_sandbox(caller: str, engine: str, cause: str) -> Ask:
    question = "There is no sandbox. Run children with all your rights, and with your secrets in their reach?"
    return Ask(child_id=caller, engine=engine, tool_kind="other", question=question, detail=cause)


def question_to_check(caller: str, caller_engine: str, granted: Admission) -> Ask:
    assert granted.grant.check
    if granted.progress.by_user:
        asker = "Your config"
    else:
        asker = who(caller, caller_engine)
    question = f"{asker} wants a child's work checked with a command (execute)"
    command = printable(granted.grant.check.command)
    return Ask(child_id=caller, engine=caller_engine, tool_kind="execute", question=question, command=command)


def question_to_start(
    caller: str, caller_engine: str, engine: str, granted: Admission, request: DelegateRequest, machine: str
) -> Ask:
    """`machine` is its `where`."""
    if request.worktree:
        where = f"a worktree{machine}"
    else:
        where = "the project"
    question = f"{who(caller, caller_engine)} wants to start {engine} in {where} under policy {granted.policy_name}"
    paths = []
    if request.add_dir:
        question += ", with more folders"
        paths = list(map(printable, granted.grant.added))
    if request.mcp:
        question += f", with the MCP servers {', '.join(request.mcp)}"
    return Ask(
        child_id=caller,
        engine=caller_engine,
        tool_kind="edit" if can_write(granted.grant.policy, sandboxed=True) else "other",
        question=question,
        paths=paths,
        detail=printable(clip(request.task, 4000)),
    )


def question_to_send(caller: str, caller_engine: str, child: Child, message: str) -> Ask:
    """A message is a task too, so it is no way around the user's yes."""
    asker = who(caller, caller_engine)
    policy = child.record.row.policy
    return Ask(
        child_id=caller,
        engine=caller_engine,
        tool_kind="edit" if can_write(child.grant.policy, sandboxed=True) else "other",
        question=f"{asker} wants to instruct your child {child.id} ({child.engine}), which has policy {policy}",
        detail=printable(clip(message, 4000)),
    )
