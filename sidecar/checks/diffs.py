"""Reading a patch in git's format into files and hunks. No I/O."""

import re
from dataclasses import dataclass, field

_HUNK_HEADER = re.compile(r"@@ -(\d+)")
_BEYOND_TEXT = ("rename from ", "copy from ", "old mode ", "Binary files ", "GIT binary patch")


@dataclass
class Hunk:
    is_at_top: bool
    old: list[str] = field(default_factory=list)
    """Its lines before the change, with their context."""
    new: list[str] = field(default_factory=list)


@dataclass
class FileDiff:
    path: str
    renamed_from: str | None = None
    is_new: bool = False
    is_deleted: bool = False
    changes_more_than_text: bool = False
    """It is renamed, copied or binary, or its mode changes."""
    hunks: list[Hunk] = field(default_factory=list)


def file_diffs(patch: str) -> list[FileDiff]:
    """A name that git quotes keeps its escapes. Text that is no part of a diff is skipped."""
    files: list[FileDiff] = []
    for line in patch.split("\n"):
        if line.startswith("diff --git "):
            files.append(FileDiff(line.replace(' "b/', " b/").rpartition(" b/")[2].rstrip('"\r')))
        elif not files:
            continue
        elif header := _HUNK_HEADER.match(line):
            files[-1].hunks.append(Hunk(is_at_top=header[1] in ("0", "1")))
        elif files[-1].hunks:
            _add_line(files[-1].hunks[-1], line)
        else:
            _add_header(files[-1], line)
    return files


def _add_line(hunk: Hunk, line: str) -> None:
    if line.startswith((" ", "-")):
        hunk.old.append(line[1:])
    if line.startswith((" ", "+")):
        hunk.new.append(line[1:])


def _add_header(file: FileDiff, line: str) -> None:
    if line.startswith(_BEYOND_TEXT):
        file.changes_more_than_text = True
    if line.startswith("rename from "):
        file.renamed_from = line.removeprefix("rename from ").strip('"')
    elif line.startswith("new file"):
        file.is_new = True
    elif line.startswith("deleted file"):
        file.is_deleted = True
