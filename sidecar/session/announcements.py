"""The ends of children that nobody was waiting for: in the background, or when the editor left."""

from collections.abc import Iterator
from contextlib import contextmanager

from sidecar.base.text import one_line
from sidecar.child.child import Child
from sidecar.events import LEAD, AcpOutcome, ChildEvent, ChildrenRanked, FinalEvent, Ranking
from sidecar.session.conversation import Conversation
from sidecar.session.markdown import plain
from sidecar.session.wording import heading, ranking_text, result_text


class Announcements:
    def __init__(self, conversation: Conversation, *, between_turns: bool) -> None:
        """`between_turns` is whether the editor shows what comes while no prompt is open."""
        self._conversation = conversation
        self._pool = conversation.pool
        self._between_turns = between_turns
        self._settings = self._pool.context.session.settings
        self._waiting: list[str] = []
        self._turns = 0
        self._open = False

    def on_event(self, event: ChildEvent) -> None:
        if isinstance(event, ChildrenRanked) and event.child_id == LEAD:
            if self._open and (best := self._pool.child(event.order[0])) and best.outcome:
                self._announce(best, best.outcome)
                if len(event.order) > 1 and not best.progress.by_user:
                    self._show_ranking(event, best)
        elif isinstance(event, FinalEvent) and (child := self._pool.child(event.child_id)) and child.parent == LEAD:
            if self._open and child not in self._pool.mailbox(LEAD).held:  # an attempt waits for the ranking
                self._announce(child, event.outcome)
            elif not self._open and event.outcome.status == "interrupted":
                self._settings["interrupted"] = [*self._settings.get("interrupted", ()), child.id]
                self._pool.ledger.save(self._pool.context.session)

    def _announce(self, child: Child, outcome: AcpOutcome) -> None:
        if child.progress.background:
            own = child.progress.by_user  # else the lead says what came of it
            self._waiting.append(result_text(child) if own else f"{heading(outcome)} in the background.")
            self._tell_if_quiet()

    def _show_ranking(self, ranking: Ranking, best: Child) -> None:
        """Of attempts that the lead has started. If it waits for them, this comes before it asks to apply one."""
        markdown = "\n\n".join(ranking_text(ranking))
        if best.progress.background:
            self.add(markdown)
        else:
            self._conversation.say(markdown)

    def add(self, markdown: str) -> None:
        self._waiting.append(markdown)
        if self._open:
            self._tell_if_quiet()

    async def recall(self) -> None:
        """Name the children that the last sidecar left unfinished."""
        if ids := self._settings.pop("interrupted", None):
            self._waiting += [
                f"**Child {each.child_id}** ({each.engine}) was interrupted when this thread was closed. Its task: "
                f"{plain(one_line(each.task))}\n\nTo let it go on: `/send {each.child_id} Go on`"
                for each in await self._pool.states()
                if each.child_id in ids and each.status == "interrupted"
            ]

    def begin(self) -> None:
        self._open = True
        self._tell_if_quiet()

    def end(self) -> None:
        self._open = False

    @contextmanager
    def turn(self) -> Iterator[None]:
        """News comes before or after a turn, and never in the middle of the lead's sentence."""
        if not self._turns:
            self._tell()
        self._turns += 1
        try:
            yield
        finally:
            self._turns -= 1
            if not self._turns:
                self._tell()

    def _tell_if_quiet(self) -> None:
        if self._between_turns and not self._turns:
            self._tell()

    def _tell(self) -> None:
        while self._waiting:
            self._conversation.say(self._waiting.pop(0))
