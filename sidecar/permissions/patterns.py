"""Patterns for files in a project, spelled as in `.gitignore`."""

from collections.abc import Callable
from functools import cache


@cache
def matcher(patterns: tuple[str, ...]) -> Callable[[str], bool]:
    """Takes a name from the project's top, with slashes; a folder's ends with one. Raises ValueError."""
    if not patterns:
        return lambda name: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(
        each.removeprefix(".") if each[:2] == "./" else each for each in patterns
    ).match_file
