"""Patterns for files in a project, spelled as in `.gitignore`."""

import unicodedata
from collections.abc import Callable
from functools import cache


@cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Takes a name from the project's top, with slashes; a folder's ends with one. Raises ValueError."""
    if not patterns:
        return lambda name: False
    from pathspec import GitIgnoreSpec

    spec = GitIgnoreSpec.from_lines(_composed(each[1:] if each[:2] == "./" else each) for each in patterns)
    return lambda name: spec.match_file(_composed(name))


def _composed(text: str) -> str:
    """One spelling of an accented name, whichever an editor, the disk or an ASCII locale has chosen."""
    return unicodedata.normalize("NFC", text.encode(errors="surrogateescape").decode(errors="surrogateescape"))
