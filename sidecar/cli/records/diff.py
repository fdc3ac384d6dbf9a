"""`diff`: an attempt's changes, or how two attempts differ."""

import sys
from collections.abc import Iterator
from functools import partial

import anyio

from sidecar.base import folders
from sidecar.base.text import printable
from sidecar.checks.ranking import verdict_word
from sidecar.cli.display import Display
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID
from sidecar.cli.records.worktrees import attempt_and_record, operations_on
from sidecar.cli.verdicts import print_under, verdict_lines
from sidecar.events import AcpOutcome
from sidecar.history.rows import RecordRow
from sidecar.pool.summary import grounds_of
from sidecar.workspaces.manager import WorkspaceManager


def diff_command(first: str | None, second: str | None, stat: bool) -> int:
    manager = WorkspaceManager(folders.state_folder())
    names = [stored_id(first, edits=True)]
    if second is not None:
        names.append(stored_id(second))
    attempts = [attempt_and_record(manager, name, idle=False) for name in names]
    *others, operations = [operations_on(worktree, manager) for worktree, _ in attempts]
    display = Display.of()
    since = others[0] if others else None
    patch = anyio.run(partial(operations.diff, stat=stat, binary=not display.width, since=since, width=display.width))
    if not display.width:
        sys.stdout.buffer.write(patch)  # exactly, so that `git apply` can take it
        return 0
    sides = zip(("(-) ", "(+) ") if since else ("",), attempts, strict=True)
    verdicts = [line for side, (_, row) in sides if row for line in _heading(side, row, display)]
    lines = ["They have made the same changes." if since else "No changes."]
    if patch:
        plain = printable(patch.decode(errors="replace")).removesuffix("\n").split("\n")
        lines = list((_stat if stat else _patch)(plain, display))
    print_under(verdicts, lines, display)
    return 0


def _heading(side: str, row: RecordRow, display: Display) -> list[str]:
    who = f"{side}{row.id[:SHORT_ID]} ({row.engine})"
    if row.outcome is None:
        return verdict_lines("unfinished", who, "these are its changes so far", display)
    outcome = AcpOutcome.model_validate(row.outcome)
    return verdict_lines(verdict_word(outcome), who, grounds_of(outcome), display)


def _patch(lines: list[str], display: Display) -> Iterator[str]:
    in_hunk = False
    for line in lines:
        if line.startswith("@@"):
            in_hunk = True
            yield display.styled(line, "cyan")
        elif line.startswith("diff --git") or not in_hunk:
            in_hunk = False
            yield display.styled(line, bold=True)
        else:
            yield display.styled(line, {"+": "green", "-": "red"}.get(line[:1]))


def _stat(lines: list[str], display: Display) -> Iterator[str]:
    for line in lines:
        start, _, bar = line.rpartition(" ")
        if " | " in start and bar and not bar.strip("+-"):
            added = display.styled("+" * bar.count("+"), "green")
            yield f"{start} {added}{display.styled('-' * bar.count('-'), 'red')}"
        else:
            yield line
