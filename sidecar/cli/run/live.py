"""`run` on a terminal: a live tree of the children, and their questions."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console, Group
from rich.live import Live
from rich.text import Text

from sidecar.base.text import one_line
from sidecar.checks.ranking import evidence_label, verdict_word
from sidecar.cli.run.reporters import TextReporter
from sidecar.cli.terminal import Terminal
from sidecar.pool.activity import ChildActivity
from sidecar.pool.pool import ChildPool
from sidecar.pool.summary import usage_words

_FRAME_S = 0.1
_SPINNER = "⠋⠙⠹⠸⠼⠴⠦⠧⠇⠏"
_ENDED = {"completed": ("✓", "green"), "error": ("✗", "red"), "interrupted": ("■", "yellow")}


class LiveReporter(TextReporter, Terminal):
    def __init__(self, pool: ChildPool) -> None:
        TextReporter.__init__(self, pool)
        Terminal.__init__(self)
        self._console = Console(stderr=True, markup=False, highlight=False, emoji=False)
        self._held: list[Text] = []
        self._closed = False
        self._open_view()
        self._draw()
        pool.context.ask = self.ask
        if not os.environ.get("CI"):
            pool.context.takes_questions = True
            pool.context.answer = self.answer

    def _open_view(self) -> None:
        """A new one each time: one that is started again erases as many lines as it last drew."""
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._live.start()

    def close(self) -> None:
        self._closed = True
        self._timer.cancel()
        self._live.stop()
        if self.turns:
            self._console.print(self._tree())

    def line(self, activity: ChildActivity, text: str) -> None:
        """The tree shows the rest; a refusal or a warning should outlast it."""
        if text.startswith("!") or self._console.is_dumb_terminal:
            if text.startswith("!"):
                mark = "!"
                words = text[2:]
            else:
                mark = " "
                words = text
            self._held.append(Text(one_line(f"{mark} {activity.child.id} {words}"), style="yellow"))
            if self._live.is_started:  # else a question is waiting for its answer on the last line
                self._print_held()

    def _print_held(self) -> None:
        for text in self._held:
            self._console.print(text)
        self._held.clear()

    def _draw(self) -> None:
        self._timer = asyncio.get_running_loop().call_later(_FRAME_S, self._draw)
        if self._live.is_started:
            starting = [child for child in self.pool.running() if child.id not in self.turns]
            rows = [Text(f"  {child.id} {child.engine}  starting…", style="dim") for child in starting]
            self._live.update(Group(self._tree(), *rows), refresh=True)

    def _tree(self) -> Group:
        ids = sorted(self.turns, key=lambda child_id: [int(part) for part in child_id.split(".")])
        if len(ids) >= self._console.height and not self._closed:  # as in a long plan
            ids = [child_id for child_id in ids if not self.turns[child_id].outcome]
        return Group(*(_row(self.turns[child_id]) for child_id in ids))

    @contextmanager
    def cleared(self) -> Iterator[Console]:
        self._live.stop()
        try:
            yield self._console
        finally:
            self._print_held()
            if not self._closed:
                self._open_view()


def _row(activity: ChildActivity) -> Text:
    child = activity.child
    outcome = activity.outcome
    mark, colour = _ENDED.get(activity.state, (_SPINNER[int(activity.seconds / _FRAME_S) % len(_SPINNER)], "cyan"))
    step = activity.current() or (activity.lines[-1] if activity.lines else "")
    state = activity.state
    if outcome:
        doing = outcome.stop_reason if outcome.error else ""
        if outcome.check or outcome.question:
            state = verdict_word(outcome)
            doing = evidence_label(outcome).replace("none", "")
        usage = outcome.usage
    else:
        doing = activity.text[-80:] or str(step)
        usage = child.agent.usage_so_far if child.agent else None
    facts = [f"{activity.seconds:.1f} s", f"{activity.calls} call{'s' * (activity.calls != 1)}", usage_words(usage)]
    return Text.assemble(
        "  " * (child.id.count(".") - 2) + "└ " * (child.id.count(".") > 1),
        (f"{mark} ", colour),
        (f"{child.id} {child.engine}", "bold"),
        (f"  {state}", colour),
        (f"  {' · '.join(filter(None, facts))}", "dim"),
        f"  {one_line(doing or '', 200)}",
        no_wrap=True,
        overflow="ellipsis",
    )
