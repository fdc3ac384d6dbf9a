"""What the text of a patch says of an attempt, for where the tests cannot tell attempts apart. No I/O."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from sidecar.checks.comments import UNKNOWN, Syntax, syntax_of
from sidecar.checks.diffs import FileDiff, Hunk, file_diffs
from sidecar.checks.patterns import is_test

_DOCUMENT = re.compile(
    r"\.(?:md|markdown|mdx|rst|adoc|asciidoc)$"
    r"|(?:^|/)(?:README|LICEN[CS]E|COPYING|NOTICE|AUTHORS|CONTRIBUTORS|CHANGES|CHANGELOG|HISTORY|NEWS)"
    r"(?:-\w{1,20})?(?:\.txt)?$"
)
_DOCUMENTS_FOLDERS = {"doc", "docs"}
_DOCUMENTS_PARTS = (".txt", ".png", ".jpg", ".jpeg", ".gif", ".pdf")
_LOCK_FILE = re.compile(r"(?:[.-]lock(?:file|\.json|\.yaml)?|shrinkwrap\.json|go\.sum)$")
_TOKEN = re.compile(r"\w+|\S")
_TWO_WORDS = re.compile(r"\w\W++\w")

_REPLACED_LINES_COUNTED = 3
"""More would reward a needless rewrite, and picks hardly better."""


class Edit(NamedTuple):
    """One removed or added line of code."""

    path: str
    line: str
    follows: str | None
    """The line above an added one, so that the same words in another place are another edit. None if removed."""

    @property
    def is_removal(self) -> bool:
        return self.follows is None


class Footprint(NamedTuple):
    edits: set[Edit]
    """A line that is repeated counts in its first place only."""
    surroundings: set[tuple[str, str]]
    """The path and text of each old line that is removed, or stands near an edit."""


def changes_code(patch: str) -> bool:
    """Whether it changes more than comments, docstrings, whitespace and documents."""
    return any(_changes_code_in(file) for file in file_diffs(patch))


def _changes_code_in(file: FileDiff) -> bool:
    if _is_document(file.path) and _is_document(file.renamed_from or file.path):
        return False
    if file.changes_more_than_text or file.is_deleted or not file.hunks:
        return True
    syntax = syntax_of(file.path)
    if syntax is None:
        return True
    return any(_changed_code(hunk, syntax) for hunk in file.hunks)


def _is_document(path: str) -> bool:
    if _DOCUMENT.search(path):
        return True
    is_among_documents = not _DOCUMENTS_FOLDERS.isdisjoint(path.split("/")[:-1])
    return is_among_documents and path.endswith(_DOCUMENTS_PARTS) and syntax_of(path) is None


def _changed_code(hunk: Hunk, syntax: Syntax) -> tuple[str, str] | None:
    """A hunk's code before and after, without comments. None if the two differ only in layout."""
    old, new = syntax.without_comments("\n".join(hunk.old), "\n".join(hunk.new), is_at_top=hunk.is_at_top)
    if syntax.tokens(old) == syntax.tokens(new):
        return None
    return old, new


def scores(patches: Sequence[str]) -> list[float]:
    """A score for each patch; higher is better.

    An edit earns a point for every other patch that makes it too, unless its line is as common as `else:` or is a copy
    of an old one. Replacing old lines where another patch works too earns less than one point in all.

    So what no rival does earns nothing, and costs no rival anything. A share of the others' edits picks a little
    better, but a patch could lower its rivals' shares by growing.
    """
    footprints = [footprint_of(patch) for patch in patches]
    makers = Counter(edit for each in footprints for edit in each.edits)
    visitors = Counter(place for each in footprints for place in each.surroundings)
    found = []
    for each in footprints:
        telling = (edit for edit in each.edits if edit.is_removal or (edit.path, edit.line) not in visitors)
        agreement = sum(makers[edit] - 1 for edit in telling if _TWO_WORDS.search(edit.line))
        replaced = sum(edit.is_removal and visitors[edit.path, edit.line] > 1 for edit in each.edits)
        found.append(agreement + min(replaced, _REPLACED_LINES_COUNTED) / (_REPLACED_LINES_COUNTED + 1))
    return found


def footprint_of(patch: str) -> Footprint:
    surroundings: set[tuple[str, str]] = set()
    first_edits: dict[tuple[str, str, bool], Edit] = {}
    for file in filter(_is_scored, file_diffs(patch)):
        syntax = syntax_of(file.path) or UNKNOWN
        for hunk in file.hunks:
            if code := _changed_code(hunk, syntax):
                old, new = map(_lines, code)
                surroundings.update((file.path, line) for line in old)
                for edit in _edits_between(file.path, old, new):
                    first_edits.setdefault((edit.path, edit.line, edit.is_removal), edit)
    return Footprint(set(first_edits.values()), surroundings)


def _is_scored(file: FileDiff) -> bool:
    """Tests have had their say by being run. A new file may be scratch, and a lock file is a tool's work."""
    if file.is_new or file.is_deleted:
        return False
    return not (is_test(file.path) or _is_document(file.path) or _LOCK_FILE.search(file.path))


def _edits_between(path: str, old: list[str], new: list[str]) -> list[Edit]:
    old_lines = set(old)
    removed = [Edit(path, line, None) for line in old_lines.difference(new)]
    added = [Edit(path, line, above) for above, line in zip(["", *new], new, strict=False) if line not in old_lines]
    return removed + added


def _lines(code: str) -> list[str]:
    return [" ".join(_TOKEN.findall(line)) for line in code.split("\n") if line.strip()]
