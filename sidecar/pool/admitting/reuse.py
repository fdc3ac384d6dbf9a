"""Finding the attempt that `from` or `diff` names."""

import anyio

from sidecar.base.errors import Refused
from sidecar.base.text import one_line
from sidecar.child.context import ChildContext
from sidecar.child.setting_up import settling_of
from sidecar.pool.roster import Roster
from sidecar.workspaces.attachment import is_ref
from sidecar.workspaces.workspace import Workspace

_run = anyio.to_thread.run_sync


async def attempt_named(
    name: str, caller: str, by_user: bool, roster: Roster, context: ChildContext
) -> Workspace | None:
    """By a child's id or the start of its record's. An agent reaches only its own descendants; the user, any here."""
    here = context.session.roots[0]
    rows = [
        row for row in await roster.rows(caller) if name == row.child_id or (len(name) > 3 and row.id.startswith(name))
    ]
    if len(rows) == 1:
        child = await roster.find(caller, rows[0].child_id)
        child.require_idle()
        return (await settling_of(child, context)).workspace
    found = (
        [each for each in await _run(context.shelf.all) if each.is_called(name)] if by_user and len(name) > 3 else []
    )
    if len(found) > 1:
        raise Refused(f"{one_line(name, 40)!r} may mean several worktrees; give more of the id")
    if found:
        await _run(found[0].find_project, here)
        if not here.resolve().is_relative_to(found[0].project):
            raise Refused(f"{name} is an attempt in {found[0].project}; run this there")
    return found[0] if found else None


async def reused(
    start: str | None, diff: str | None, caller: str, by_user: bool, roster: Roster, context: ChildContext
) -> tuple[Workspace | None, Workspace | None]:
    """The attempt to start from, and the one to review. For `diff`, a git ref of the same name wins."""
    source = await attempt_named(start, caller, by_user, roster, context) if start else None
    if start and source is None:
        raise Refused(f"from: there is no attempt {one_line(start, 40)!r}; give the id of a child that had a worktree")
    if source:
        source.require_files()
    is_attempt = (
        diff and set(diff) <= set("0123456789abcdef.") and not await _run(is_ref, context.session.roots[0], diff)
    )
    return source, await attempt_named(diff, caller, by_user, roster, context) if diff and is_attempt else None
