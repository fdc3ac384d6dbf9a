"""The attempts' diffs: a row for each file, and a column for each attempt."""

import re
from pathlib import Path

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.redact import masked
from sidecar.cli.page.markup import badge, text
from sidecar.cli.records.report import AttemptReport
from sidecar.workspaces.apply.accounts import with_earlier
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.manager import WorkspaceManager

_ATTEMPTS_SHOWN = 6
_FILES_SHOWN = 100
_LINES_SHOWN = 1000
_LINE_CHARS = 2000
_HUNK = re.compile(r"@@ -(\d+)(?:,\d+)? \+(\d+)")
_UNSAID = ("index ", "--- ", "+++ ")


def side_by_side(attempts: list[AttemptReport]) -> str:
    manager = WorkspaceManager(folders.state_folder())
    columns: list[tuple[AttemptReport, dict[str, list[str]]]] = []
    parts = []
    for attempt in attempts[:_ATTEMPTS_SHOWN]:
        try:
            if (patch := _patch_of(attempt, manager)) is not None:
                columns.append((attempt, _by_file(patch)))
        except (Refused, OSError) as error:
            parts.append(f"<p>{text(f'The changes of {attempt.name} cannot be read: {error}')}</p>")
    names = sorted({name for _, files in columns for name in files})
    for name in names[:_FILES_SHOWN]:
        cells = "".join(_cell(attempt, files.get(name), is_alone=len(attempts) == 1) for attempt, files in columns)
        parts.append(f'<h3><code>{text(name)}</code></h3><div class="sides">{cells}</div>')
    if names and (len(names) > _FILES_SHOWN or len(attempts) > _ATTEMPTS_SHOWN):
        bounds = f"{_FILES_SHOWN} files of {_ATTEMPTS_SHOWN} attempts"
        parts.append(f"<p>This page has at most {bounds}. <code>acp-sidecar diff ID</code> prints the rest.</p>")
    return "\n".join(parts)


def _patch_of(attempt: AttemptReport, manager: WorkspaceManager) -> str | None:
    worktree = manager.load(attempt.row, Path.cwd())
    if worktree is None:
        return None
    changes = with_earlier(worktree, snapshot_of(worktree).all_changes)
    return str(masked(worktree.store.compared(changes, "--patch", "-M").decode(errors="replace")))


def _by_file(patch: str) -> dict[str, list[str]]:
    files: dict[str, list[str]] = {}
    lines: list[str] = []
    for line in patch.removesuffix("\n").split("\n"):
        if line.startswith("diff --git "):
            lines = files.setdefault(_name_in(line.removeprefix("diff --git ")), [])
        else:
            lines.append(line.removesuffix("\r"))
    return files


def _name_in(pair: str) -> str:
    """Of `a/OLD b/NEW`, where either may be in quotes and hold spaces."""
    half = len(pair) // 2
    if pair[:half].lstrip('"')[1:] == pair[half + 1 :].lstrip('"')[1:]:
        return pair[half + 1 :].strip('"').removeprefix("b/")
    return re.split(' "?b/', pair)[-1].removesuffix('"')


def _cell(attempt: AttemptReport, lines: list[str] | None, *, is_alone: bool) -> str:
    heading = "" if is_alone else f"<figcaption>{badge(attempt.verdict)} {text(attempt.name)}</figcaption>"
    body = _row("remark", "", "It leaves this file as it is.") if lines is None else _rows(lines)
    return f'<figure>{heading}<div class="diff">{body}</div></figure>'


def _rows(lines: list[str]) -> str:
    rows = []
    old = new = None
    for line in lines[:_LINES_SHOWN]:
        if hunk := _HUNK.match(line):
            old, new = map(int, hunk.groups())
            rows.append(_row("remark", "", line))
        elif old is None or new is None or line[:1] not in "+- ":
            if not line.startswith(_UNSAID):
                rows.append(_row("remark", "", line))
        elif line.startswith("-"):
            rows.append(_row("removed", str(old), line))
            old += 1
        else:
            rows.append(_row("added" if line.startswith("+") else "kept", str(new), line))
            old += not line.startswith("+")
            new += 1
    if len(lines) > _LINES_SHOWN:
        rows.append(_row("remark", "", f"and {len(lines) - _LINES_SHOWN} more lines"))
    return "".join(rows)


def _row(kind: str, number: str, line: str) -> str:
    if len(line) > _LINE_CHARS:
        line = f"{line[:_LINE_CHARS]}… and {len(line) - _LINE_CHARS} more characters"
    return f'<div class="{kind}"><i>{number}</i><span>{text(line)}</span></div>'
