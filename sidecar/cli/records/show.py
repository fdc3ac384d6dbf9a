"""`show`: a session as a tree of its agents."""

import os
import time
from collections.abc import Iterator
from pathlib import Path

from sidecar.base.jsonio import for_terminal
from sidecar.base.text import one_line, printable
from sidecar.child.child import parent_of
from sidecar.cli.records.report import AgentReport, SessionReport, report_of
from sidecar.cli.records.sessions import opened_store
from sidecar.pool.summary import usage_words


def show_command(prefix: str, output: str, html: str | None, full: bool) -> int:
    with opened_store() as store:
        report = report_of(store, prefix)
    if html:
        from sidecar.cli.records.timeline import page

        Path(os.path.expanduser(html)).write_text(page(report), encoding="utf-8")
        print(f"Wrote {html}")
    elif output == "json":
        for part in report.parts:
            row = part.row
            facts = {"recordId": row.id, "sessionId": row.session_id, "childId": row.child_id, "engine": row.engine}
            state = {"policy": row.policy, "status": part.status, "source": row.source, "outcome": row.outcome}
            print(for_terminal(facts | state).decode())
    else:
        print("\n".join(_lines(report, full)))
    return 0


def _lines(report: SessionReport, full: bool) -> Iterator[str]:
    session = report.session
    when = time.strftime("%Y-%m-%d %H:%M", time.localtime(session.created))
    yield one_line(f"Session {session.id[:8]} · {session.kind} · {when} · {session.cwd}")
    left = list(report.parts)

    def take(wanted: str) -> list[AgentReport]:
        taken = [part for part in left if part.row.child_id == wanted]
        left[:] = [part for part in left if part.row.child_id != wanted]
        return taken

    def branch(child_id: str, indent: str) -> Iterator[str]:
        """A child stands where its first outcome reached its parent, or else at its parent's end."""
        for part in take(child_id):
            yield f"{indent}● {one_line(part.heading)}"
            for line in part.lines:
                if line.child_id and any(each.row.child_id == line.child_id for each in left):
                    yield from branch(line.child_id, f"{indent}│ ")
                    continue
                yield f"{indent}│ {line.kind:<8} {one_line(line.summary, 100)}"
                if full:
                    cut = ""
                    if one_line(line.summary, 100) != line.summary:
                        cut = line.summary
                    more = printable(f"{cut}\n{line.detail}".strip())
                    yield from (f"{indent}│ {'':<8}   {line}" for line in more.splitlines())
        for other in [part.row.child_id for part in left if parent_of(part.row.child_id) == child_id]:
            yield from branch(other, f"{indent}│ ")

    while left:
        yield from branch(left[0].row.child_id, "")
    if total := usage_words(report.usage):
        yield f"In all: {total}"
