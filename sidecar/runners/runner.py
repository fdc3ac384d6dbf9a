"""What a test runner's class offers. `registry.py` lists them."""

import posixpath
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import ClassVar, NamedTuple

from sidecar.runners.cases import Cases
from sidecar.runners.shell.steps import Step
from sidecar.toolchains.project import Project

LONGEST_SELECTION = 20_000
"""In characters. A longer one may not fit a command line, so every test runs."""


class EnvPrefix(NamedTuple):
    """A piece that goes in front of a variable's own value."""

    variable: str
    piece: str
    separator: str
    default: str = ""
    """What the variable stands for while it is not set."""


@dataclass(frozen=True)
class CommandContext:
    """The circumstances of one command."""

    line: str
    steps: Sequence[Step]
    project: Project
    folder: str
    """The working folder, from the project's top."""
    env: Mapping[str, str]
    only: tuple[str, ...]
    hooks: Path
    """The folder of the code that runners load, which the command can read."""


@dataclass
class Tally:
    """What one runner has said in one command."""

    cases: Cases = field(default_factory=Cases)
    invocations: set[str] = field(default_factory=set)
    """A name for each time that the command has started it."""
    has_finished: bool = True
    has_other_failure: bool = False
    """Something other than a test has failed, such as a threshold of coverage."""

    @property
    def has_failures(self) -> bool:
        return any(case.status == "failed" for case in self.cases.by_id.values())


class Runner:
    """One object serves one command. It gets results from a hook's records, or else from the command's output."""

    name: ClassVar[str]
    """The name under which its hook writes records."""
    commands: ClassVar[tuple[str, ...]] = ()
    """The first words of the commands that start it."""
    missing_name: ClassVar[str] = "(?!)"
    """A pattern for the message of an error that a missing name causes."""
    variables: ClassVar[Mapping[str, str]] = {}
    """Set for every command, whatever they were."""
    is_fallback: ClassVar[bool] = False
    """It may repeat what another runner has said, so it counts only where the others are silent."""

    def __init__(self, context: CommandContext) -> None:
        self.context = context
        self.tally = Tally()

    def is_started_by(self, argv: Sequence[str]) -> bool:
        return any(command.split() == list(argv[: len(command.split())]) for command in self.commands)

    def install(self) -> Iterable[EnvPrefix]:
        """Prepare its hook in `context.hooks`, and return the variables that load it. It blocks."""
        return ()

    def arguments(self, argv: Sequence[str]) -> Sequence[str] | None:
        """Other words for a command that starts it, if it needs options that no variable gives."""
        return None

    def read_line(self, line: str) -> None:
        """Take the next line of the command's output."""

    def finish(self) -> None:
        """Complete the tally, now that the command has ended. It blocks."""

    def lacks_name(self, error: str, place: str = "") -> bool:
        """`place` is the file that raised the error. A name that the code under test lacks is that code's own fault."""
        is_in_source = bool(place) and not re.search(r"(?i)test|spec|^\.\./|^<|site-packages|node_modules", place)
        return not is_in_source and re.search(self.missing_name, error[:4000]) is not None

    def source(self, name: str) -> str:
        """The text of a project's file that is named from the working folder, or nothing. It blocks."""
        project = self.context.project
        found = project.name_of(posixpath.join(project.top.as_posix(), self.context.folder, name))
        return project.text("", found) if found else ""
