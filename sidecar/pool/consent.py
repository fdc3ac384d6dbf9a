"""Who has the say over a worktree: an agent's policy, and the questions to the user."""

from collections.abc import Sequence

from sidecar.agents.requests.asking import who
from sidecar.base.errors import Refused
from sidecar.base.text import clip, listed, printable
from sidecar.checks.ranking import verdict_word
from sidecar.child.context import ChildContext
from sidecar.child.prepare import operations_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import LEAD, Ask, ToolKind
from sidecar.permissions.policy import Decision
from sidecar.pool.buffers import unsaved
from sidecar.pool.questions import Questions
from sidecar.pool.roster import Roster
from sidecar.pool.summary import verdict_of

_SHOWN_CHARS = 20_000


class Consent:
    """`ask_s` is how long an agent's call can wait for the user's yes. None: it is the user who has asked."""

    def __init__(self, context: ChildContext, roster: Roster, questions: Questions) -> None:
        self._context = context
        self._roster = roster
        self._questions = questions

    async def to_self_running(self, child: ChildSupervisor, names: list[str], ask_s: float | None) -> bool:
        """Whether the user says yes to these files, which run by themselves."""
        outcome = child.outcome
        patch = await (await operations_of(child, self._context)).diff(only=names)
        question = Ask(
            child_id=LEAD,
            engine=child.engine,
            tool_kind="edit",
            question=f"Child {child.id} changed files that run by themselves, or lead out of the project. Apply them?",
            paths=list(map(printable, names)),
            diff=printable(clip(patch.decode(errors="replace"), _SHOWN_CHARS)),
            verdict=_verdicts([child]),
        )
        try:
            await self._questions.require_yes(question, ask_s, "that")
        except Refused:
            return False
        return child.outcome is outcome

    async def mind_buffers(self, child: ChildSupervisor, verb: str, paths: Sequence[str], ask_s: float | None) -> None:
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
            verdict=_verdicts([child]),
        )
        try:
            await self._questions.require_yes(question, ask_s, verb)
        except Refused:
            names = listed([path.name for path in found])
            raise Refused(f"nothing was changed: the editor has unsaved changes in {names}. Save first") from None

    async def require(
        self, caller: str, children: Sequence[ChildSupervisor], verb: str, ask_s: float | None, detail: str = ""
    ) -> None:
        """An agent's wish is decided as its own edit. Raises Refused."""
        if ask_s is None:
            return
        for child in children:
            child.require_idle()
        outcomes = [child.outcome for child in children]
        kind: ToolKind = "delete" if verb == "discard" else "edit"
        decision = self._decision(caller, kind)
        if decision == "reject":
            raise Refused(f"your policy does not allow {kind}, so you cannot {verb}; the user can")
        if decision == "ask":
            question = await self._question(caller, children, verb, kind, detail)
            try:
                await self._questions.require_yes(question, ask_s, verb)
            except Refused as error:
                ids = " ".join(child.record.row.id[:8] for child in children)
                raise Refused(f"{error}. The user can also run `acp-sidecar {verb} {ids}`") from None
        for child, outcome in zip(children, outcomes, strict=True):
            child.require_idle()
            if child.record.row.session_id != self._context.session.session.id:
                raise Refused("that job is the user's own")
            if child.outcome is not outcome or self._roster.present.setdefault(child.id, child) is not child:
                raise Refused(f"child {child.id} has done more work meanwhile; look at its diff again")

    def would_ask(self, caller: str, ask_s: float | None) -> bool:
        """Whether an apply would be put to the user."""
        return ask_s is not None and self._decision(caller, "edit") == "ask"

    def _decision(self, caller: str, kind: ToolKind) -> Decision:
        session = self._context.session
        if parent := self._roster.present.get(caller):
            return parent.grant.policy.decide(kind, sandboxed=parent.sandboxed)
        if session.lead_policy:
            return session.lead_policy.decide(kind, sandboxed=session.lead_sandboxed)
        return "ask"

    async def _question(
        self, caller: str, children: Sequence[ChildSupervisor], verb: str, kind: ToolKind, detail: str
    ) -> Ask:
        engine = self._roster.engine_of(caller)
        edits = []
        paths = []
        patch = b""
        for child in children:
            operations = await operations_of(child, self._context)
            edits += [each.edit for each in await operations.files()]
            paths += (await operations.summary()).files
            patch += await operations.diff(binary=False)
        whose = f"child {children[0].id}" if len(children) == 1 else listed([child.id for child in children])
        return Ask(
            child_id=caller,
            engine=engine,
            tool_kind=kind,
            question=f"{who(caller, engine)} wants to {verb} the changes of {whose} ({kind})",
            paths=list(dict.fromkeys(map(printable, paths))),
            diff=printable(clip(patch.decode(errors="replace"), _SHOWN_CHARS)),
            detail=printable(clip(detail, 4000)) or None,
            edits=list(filter(None, edits)) if all(edits) else [],
            verdict=_verdicts(children),
        )


def _verdicts(children: Sequence[ChildSupervisor]) -> str:
    """A line for each, which begins with the word of its verdict."""
    return "\n".join(
        f"{verdict_word(child.outcome).capitalize()} · {child.id} ({child.engine}): {verdict_of(child.outcome)}"
        for child in children
        if child.outcome
    )
