"""What the test runners in one command have said."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

CaseStatus = Literal["passed", "failed", "skipped"]


@dataclass(frozen=True)
class Case:
    """One test, or one file or package of tests that did not load."""

    id: str
    """The same from run to run and from copy to copy, wherever the runner allows, and fit to be shown."""
    status: CaseStatus
    """An expected failure is `skipped`. Where an id repeats, the worst status counts."""
    file: str = ""
    """From the working folder. Where the runner names no file, its package or target; else nothing."""
    output: str = ""
    """What it printed as it failed, with the assertion."""
    is_load_error: bool = False
    lacks_name: bool = False
    """It failed because a name that it uses does not exist, such as a function or a keyword argument."""


@dataclass(frozen=True)
class Report:
    cases: Mapping[str, Case]
    """By their ids. A test that a selection has left out is not among them."""
    has_finished: bool = True
    """Every runner that began has reached its end. One that stopped at a failure, with tests unrun, has not."""
    explains_exit_code: bool = False
    """A runner is the command's last step, and its failed tests are all that made the command fail."""
    exits_early: bool = False
    """Of a baseline: it exits with 0 before its runner's end, as a Go `TestMain` does that skips its tests."""

    def with_status(self, *statuses: CaseStatus) -> set[str]:
        return {case.id for case in self.cases.values() if case.status in statuses}

    @property
    def ran(self) -> set[str]:
        """The tests that passed or failed."""
        return {case.id for case in self.cases.values() if case.status != "skipped" and not case.is_load_error}
