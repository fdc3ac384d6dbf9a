"""`show`: the verdict, and then a session as a tree of its agents."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from sidecar.base.jsonio import for_terminal
from sidecar.base.text import one_line, printable
from sidecar.child.child import parent_of
from sidecar.cli.display import Display, cell_width, shortened, wrapped
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.report import AgentReport, JobReport, ReportLine, SessionReport, report_of
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.verdicts import attempts_table, print_under, verdict_lines
from sidecar.pool.summary import usage_words

_PIPED_CHARS = 200
_COLOURS = {"good": "green", "bad": "red", "warning": "yellow", "prompt": "cyan"}


def show_command(name: str | None, output: str, html: str | None, full: bool) -> int:
    prefix = stored_id(name)
    with opened_store() as store:
        report = report_of(store, prefix, whole_job=bool(html))
    if html:
        from sidecar.cli.page.page import page

        Path(os.path.expanduser(html)).write_text(page(report), encoding="utf-8")
        print(f"Wrote {html}")
    elif output == "json":
        for part in report.parts:
            row = part.row
            facts = {"recordId": row.id, "sessionId": row.session_id, "childId": row.child_id, "engine": row.engine}
            state = {"policy": row.policy, "status": part.status, "source": row.source, "outcome": row.outcome}
            print(for_terminal(facts | state).decode())
    else:
        display = Display.of()
        if len(report.jobs) == 1 and not report.has_lead:
            _print_job(report.jobs[0], list(_lines(report, full, display)), display)
        else:
            print("\n".join(_lines(report, full, display)))
    return 0


def _print_job(job: JobReport, lines: list[str], display: Display) -> None:
    best = job.attempts[0]
    who = ", ".join(filter(None, [f"{best.row.id[:8]} ({best.row.engine})", best.fate]))
    if best.outcome and (attempts := attempts_table(best.outcome, display)):
        lines = [*attempts.split("\n"), "", *lines]
    print_under(verdict_lines(best.verdict, who, best.grounds, display), lines, display)


def _lines(report: SessionReport, full: bool, display: Display) -> Iterator[str]:
    session = report.session
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.created))
    yield shortened(one_line(f"Session {session.id[:8]} · {session.kind} · {when} · {session.cwd}"), display.width)
    left = list(report.parts)

    def take(wanted: str) -> list[AgentReport]:
        taken = [part for part in left if part.row.child_id == wanted]
        left[:] = [part for part in left if part.row.child_id != wanted]
        return taken

    def branch(child_id: str, indent: str) -> Iterator[str]:
        """A child stands where its first outcome reached its parent, or else at its parent's end."""
        for part in take(child_id):
            first, *more = wrapped(one_line(part.heading), display.width and display.width - len(indent) - 2)
            yield f"{indent}● {display.styled(first, bold=True)}"
            yield from (f"{indent}│ {display.styled(each, bold=True)}" for each in more)
            for line in part.lines:
                if line.child_id and any(each.row.child_id == line.child_id for each in left):
                    yield from branch(line.child_id, f"{indent}│ ")
                elif full or line.kind != "briefing":
                    yield from _step(line, f"{indent}│ ", full, display)
        for other in [part.row.child_id for part in left if parent_of(part.row.child_id) == child_id]:
            yield from branch(other, f"{indent}│ ")

    while left:
        yield from branch(left[0].row.child_id, "")
    if total := usage_words(report.usage):
        yield f"In all: {total}"


def _step(line: ReportLine, indent: str, full: bool, display: Display) -> Iterator[str]:
    kind = f"{line.kind:<8}"
    room = max(display.width - cell_width(indent + kind) - 1, 20) if display.width else _PIPED_CHARS
    summary = shortened(one_line(line.summary), room)
    yield f"{indent}{display.styled(kind, _COLOURS.get(line.tone))} {summary}"
    if full:
        more = printable(f"{line.summary if summary != line.summary else ''}\n{line.detail}".strip())
        for each in more.splitlines():
            yield from (f"{indent}{'':<8}   {piece}" for piece in wrapped(each, display.width and room - 2))
