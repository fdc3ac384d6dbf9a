"""The three formats of `run`. Whatever a child wrote reaches a terminal as text, never as control codes."""

import json
import sys
from collections.abc import Sequence

from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import PIECE_CHARS, in_pieces
from sidecar.base.text import one_line, printable
from sidecar.cli.display import Display, wrapped
from sidecar.cli.process import complain
from sidecar.cli.programs import as_typed
from sidecar.cli.verdicts import attempts_table
from sidecar.events import (
    FINAL_EVENTS,
    AcpOutcome,
    ChildEvent,
    ChildrenRanked,
    ChildResumed,
    ChildSpawned,
    ChildToolDone,
    PlanEnded,
)
from sidecar.pool.activity import ChildActivity, remark_on
from sidecar.pool.pool import ChildPool
from sidecar.pool.summary import objection_lines, outcome_lines
from sidecar.workspaces.metadata import is_open

Results = Sequence[AcpOutcome | SidecarError]


class Reporter:
    """`quiet`: the answers on stdout, and errors on stderr."""

    def __init__(self, pool: ChildPool) -> None:
        self.pool = pool

    def on_event(self, event: ChildEvent) -> None:
        pass

    def close(self) -> None:
        pass

    def conclude(self, results: Results) -> None:
        """Of ranked attempts, only the best one is shown whole."""
        best = [each for each in results if isinstance(each, AcpOutcome) and each.ranking]
        for result in best or results:
            if isinstance(result, SidecarError):
                complain(result)
                continue
            self.print_answer(result, headed=len(results) > 1)
            self.print_facts(result)

    @staticmethod
    def print_answer(outcome: AcpOutcome, *, headed: bool) -> None:
        if headed:
            print(f"== {outcome.child_id} {outcome.engine}: {outcome.status} ==")
        answer = outcome.answer
        if outcome.data is not None:
            answer = json.dumps(outcome.data, indent=2, ensure_ascii=False)
        if answer:
            text = printable(answer) if sys.stdout.isatty() else answer
            for start in range(0, len(text), PIECE_CHARS):  # encoding a long answer at once would copy it
                sys.stdout.write(text[start : start + PIECE_CHARS])
            print(flush=True)

    def print_facts(self, outcome: AcpOutcome) -> None:
        if outcome.error:
            complain(outcome.error)
        if outcome.ranking:
            for note in outcome.ranking.notes:
                complain(note)


class JsonReporter(Reporter):
    _unwritten: OSError | None = None

    def on_event(self, event: ChildEvent) -> None:
        try:
            sys.stdout.buffer.writelines(in_pieces(event.model_dump()))
            sys.stdout.buffer.write(b"\n")
            sys.stdout.buffer.flush()
        except OSError as error:  # nobody is listening any more, or the disk is full
            self._unwritten = error
            self.pool.cancel()

    def conclude(self, results: Results) -> None:
        if self._unwritten and not isinstance(self._unwritten, BrokenPipeError):
            raise self._unwritten
        super().conclude(results)

    @staticmethod
    def print_answer(outcome: AcpOutcome, *, headed: bool) -> None:
        """It was in the last event."""


class TextReporter(Reporter):
    """`text` when stderr is no terminal: a plain line for each step."""

    def __init__(self, pool: ChildPool) -> None:
        super().__init__(pool)
        self.turns: dict[str, ChildActivity] = {}

    def on_event(self, event: ChildEvent) -> None:
        if isinstance(event, ChildrenRanked | PlanEnded):
            return
        if event.child_id not in self.turns or isinstance(event, ChildResumed):
            child = self.pool.child(event.child_id)
            assert child
            self.turns[event.child_id] = ChildActivity(child)
        activity = self.turns[event.child_id]
        step = activity.take(event)
        if isinstance(event, ChildSpawned) and activity.child.grant.plan:  # it has no process to sandbox
            self.line(activity, "started")
        elif isinstance(event, ChildSpawned):
            self.line(activity, f"started under {event.policy}, {'' if event.sandboxed else 'not '}sandboxed")
        elif isinstance(event, ChildToolDone) and step:
            self.line(activity, str(step))
        elif activity.outcome:
            reason = None
            if activity.outcome.error:
                reason = activity.outcome.stop_reason
            self.line(activity, f"{activity.state}{f' ({reason})' if reason else ''} after {activity.seconds:.1f} s")
        elif remark := remark_on(event):
            self.line(activity, remark)

    def line(self, activity: ChildActivity, text: str) -> None:
        print(one_line(f"[{activity.child.id} {activity.child.engine}] {text}"), file=sys.stderr, flush=True)

    def print_facts(self, outcome: AcpOutcome) -> None:
        child = self.pool.child(outcome.child_id)
        ledger = self.pool.ledger
        has_work = bool(child and is_open(child.record.row.worktree, with_work=True))
        self.explain(outcome, has_work=has_work, is_stored=bool(ledger.folder and not ledger.refusal))

    @staticmethod
    def explain(outcome: AcpOutcome, *, has_work: bool, is_stored: bool) -> None:
        display = Display.of(sys.stderr)
        lines = outcome_lines(outcome)
        short = outcome.record_id[:8]
        if outcome.check and outcome.check.status != "passed":
            lines += [f"  {line}" for line in outcome.check.output.splitlines()[-15:]]
        if attempts := attempts_table(outcome, display):
            _print_wrapped(lines, display)
            print(f"\n{attempts}\n", file=sys.stderr)
            lines = [*objection_lines(outcome.ranking), *outcome.ranking.notes] if outcome.ranking else []
        if outcome.question:
            lines.append(f"To answer: {as_typed('send', short)} ANSWER")
        elif outcome.tasks and outcome.status != "completed":
            lines.append(f"To go on: {as_typed('run', '--resume', short)}")
        elif outcome.ranking and outcome.ranking.branch:
            lines.append(f"It is on the branch {outcome.ranking.branch}.")
        elif outcome.ranking and outcome.ranking.applied:
            lines.append(f"Applied {short}. To take it back: {as_typed('undo', short)}")
        elif has_work:
            steps = [
                f"Next: {as_typed('diff', short)},",
                f"then {as_typed('apply', short)} or {as_typed('discard', short)}",
            ]
            fits = not display.width or len(" ".join(steps)) <= display.width  # no command is broken
            lines += [" ".join(steps)] if fits else steps
        elif is_stored:
            lines.append(f"Record: {as_typed('show', short)}")
        _print_wrapped(lines, display)


def _print_wrapped(paragraphs: list[str], display: Display) -> None:
    for line in (line for each in paragraphs for line in printable(each).split("\n")):
        print("\n".join(wrapped(line, display.width)), file=sys.stderr, flush=True)


def print_result(outcome: AcpOutcome, output: str, *, has_work: bool) -> None:
    """Of a child that another sidecar has run. As JSON it is the last event alone."""
    if output == "json":
        event = FINAL_EVENTS[outcome.status](child_id=outcome.child_id, outcome=outcome)
        sys.stdout.buffer.writelines([*in_pieces(event.model_dump()), b"\n"])
    else:
        Reporter.print_answer(outcome, headed=False)
    if output == "text":
        TextReporter.explain(outcome, has_work=has_work, is_stored=True)
    elif outcome.error:
        complain(outcome.error)
