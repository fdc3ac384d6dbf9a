"""A step that brings a project's packages or build products up to date with its files."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Step:
    folder: str
    """Where it runs, from the project's top."""
    commands: tuple[str, ...]
    """Shell commands, tried in order until one succeeds."""
    typed: str
    """What the user would run for it."""
    required: bool = True
    """Whether the check is pointless if it fails."""
    makes: tuple[str, ...] = ()
    """Stale products. The step is left out once they have all been made again."""
    outputs: tuple[str, ...] = ()
    """Folders that are stale if it fails."""
    writes_outside: bool = False
    """It installs into an environment that is not the project's own."""


def names_program(command: str, pattern: str) -> bool:
    """Whether a shell command has a word for one of the programs in `pattern`, a regular expression."""
    return re.search(rf"(?<![\w.-])(?:{pattern})(?![\w./-])", command) is not None
