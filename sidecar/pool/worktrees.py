"""What becomes of a live session's worktrees, and who has the say."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from sidecar.agents.requests.asking import who
from sidecar.base.errors import Refused
from sidecar.base.text import clip, listed, one_line, printable
from sidecar.child.context import ChildContext
from sidecar.child.prepare import operations_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD, Ask, ToolKind
from sidecar.permissions.policy import Decision
from sidecar.pool.buffers import unsaved
from sidecar.pool.questions import Questions
from sidecar.pool.roster import Roster

if TYPE_CHECKING:
    from sidecar.workspaces.apply.transaction import ApplyResult
    from sidecar.workspaces.diff_view import FileChange
    from sidecar.workspaces.operations import WorktreeOperations

_T = TypeVar("_T")
_SHOWN_CHARS = 20_000


class Worktrees:
    """`ask_s` is how long an agent's call can wait for the user's yes. None: it is the user who has asked."""

    def __init__(self, context: ChildContext, roster: Roster, questions: Questions) -> None:
        self._context = context
        self._roster = roster
        self._questions = questions

    async def _operations(self, caller: str, child_id: str) -> WorktreeOperations:
        return await operations_of(await self._roster.find(caller, child_id), self._context)

    async def diff(self, caller: str, child_id: str, *, stat: bool = False) -> str:
        return (await (await self._operations(caller, child_id)).diff(stat=stat)).decode(errors="replace")

    async def files(self, caller: str, child_id: str) -> list[FileChange]:
        return await (await self._operations(caller, child_id)).files()

    async def apply(
        self,
        caller: str,
        child_id: str,
        paths: Sequence[str] = (),
        branch: str | None = None,
        *,
        ask_s: float | None,
        is_typed: bool = True,
    ) -> ApplyResult:
        """Unless the user has typed this very apply, what runs by itself takes their yes."""
        from sidecar.workspaces.apply.transaction import HeldBack

        child = await self._roster.find(caller, child_id)
        detail = [f"Only {each}" for each in paths]
        if branch is None:
            await self._mind_buffers(child, "apply", paths, ask_s)
        else:
            detail.insert(0, f"As the new branch {one_line(branch)}")
        by_user = ask_s is None

        def apply(accepted: list[str] | None, operations: WorktreeOperations) -> Awaitable[ApplyResult]:
            return operations.apply(paths, branch, by_user=by_user, accepted=accepted)

        try:
            accepted = None if by_user and is_typed else list[str]()
            return await self._operate(caller, child, partial(apply, accepted), "apply", ask_s, "\n".join(detail))
        except HeldBack as held:
            outcome = child.outcome
            question = await self._question_about(held.names, child)
            try:
                await self._questions.require_yes(question, ask_s, "that")
            except Refused:
                raise held from None
            if child.outcome is not outcome:
                raise
            return await child.operate(partial(apply, held.names))

    async def undo(self, caller: str, child_id: str, *, ask_s: float | None) -> ApplyResult:
        child = await self._roster.find(caller, child_id)
        await self._mind_buffers(child, "undo", (), ask_s)
        return await self._operate(caller, child, lambda operations: operations.undo(), "undo", ask_s)

    async def discard(self, caller: str, child_id: str, *, ask_s: float | None) -> None:
        child = await self._roster.find(caller, child_id)
        await self._operate(caller, child, lambda operations: operations.discard(), "discard", ask_s)

    async def _question_about(self, names: list[str], child: ChildSupervisor) -> Ask:
        patch = await (await operations_of(child, self._context)).diff(only=names)
        return Ask(
            child_id=LEAD,
            engine=child.engine,
            tool_kind="edit",
            question=f"Child {child.id} changed files that run by themselves, or lead out of the project. Apply them?",
            paths=list(map(printable, names)),
            diff=printable(clip(patch.decode(errors="replace"), _SHOWN_CHARS)),
        )

    async def _mind_buffers(self, child: ChildSupervisor, verb: str, paths: Sequence[str], ask_s: float | None) -> None:
        editor = self._context.session.editor
        if editor is None:
            return
        child.require_idle()
        found = await unsaved(editor, await (await operations_of(child, self._context)).in_project(paths))
        if not found:
            return
        question = Ask(
            child_id=LEAD,
            engine=child.engine,
            tool_kind="edit",
            question=f"You have unsaved changes. {verb.capitalize()} the work of child {child.id} all the same?",
            paths=[printable(str(path)) for path in found],
            detail="Reject and save first to keep both. If you allow it, your editor and the disk will differ.",
        )
        try:
            await self._questions.require_yes(question, ask_s, verb)
        except Refused:
            names = listed([path.name for path in found])
            raise Refused(f"nothing was changed: the editor has unsaved changes in {names}. Save first") from None

    async def _operate(
        self,
        caller: str,
        child: ChildSupervisor,
        action: Callable[[WorktreeOperations], Awaitable[_T]],
        verb: str,
        ask_s: float | None,
        detail: str = "",
    ) -> _T:
        child = await self._roster.find(caller, child.id)  # it may have left memory during a question
        if ask_s is not None:
            child.require_idle()
            outcome = child.outcome
            await self._permit(caller, child, verb, ask_s, detail)
            child.require_idle()
            if child.outcome is not outcome or self._roster.present.setdefault(child.id, child) is not child:
                raise Refused(f"child {child.id} has done more work meanwhile; look at its diff again")
        return await child.operate(action)

    def _decision(self, caller: str, kind: ToolKind) -> Decision:
        session = self._context.session
        if parent := self._roster.present.get(caller):
            return parent.grant.policy.decide(kind, sandboxed=parent.sandboxed)
        if session.lead_policy:
            return session.lead_policy.decide(kind, sandboxed=session.lead_sandboxed)
        return "ask"

    async def _permit(self, caller: str, child: ChildSupervisor, verb: str, ask_s: float, detail: str) -> None:
        """It is decided as the caller's own edit."""
        kind: ToolKind = "delete" if verb == "discard" else "edit"
        operations = await operations_of(child, self._context)
        decision = self._decision(caller, kind)
        if decision == "reject":
            raise Refused(f"your policy does not allow {kind}, so you cannot {verb}; the user can")
        if decision == "ask":
            engine = self._roster.engine_of(caller)
            edits = [each.edit for each in await operations.files()]
            question = Ask(
                child_id=caller,
                engine=engine,
                tool_kind=kind,
                question=f"{who(caller, engine)} wants to {verb} the changes of child {child.id} ({kind})",
                paths=[printable(path) for path in (await operations.summary()).files],
                diff=printable(clip((await operations.diff()).decode(errors="replace"), _SHOWN_CHARS)),
                detail=printable(clip(detail, 4000)) or None,
                edits=list(filter(None, edits)) if all(edits) else [],
            )
            await self._questions.require_yes(question, ask_s, f"{verb} (which they can also do themselves)")
