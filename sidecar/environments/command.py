"""One of the project's commands, and what came of running it."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal, NamedTuple

from sidecar.base.redact import masked
from sidecar.base.text import printable, unstyled
from sidecar.runners.report import Report

REPORTED_BYTES = 8000
_KEPT_BYTES = 256 << 10


@dataclass(frozen=True)
class Command:
    line: str
    """For a shell."""
    is_users: bool = False
    """The user has written it, so the programs that it names are shown to it."""
    waiting: Callable[[], AbstractContextManager[object]] = nullcontext
    """Entered while it waits for its turn at a service."""
    only: tuple[str, ...] = ()
    """The ids of the tests to run. A runner that cannot select them runs more."""
    log: Path | None = None
    """A file of this machine's that gets its whole output, with secrets masked. `log.LOG_BYTES` bounds it."""


@dataclass
class Output:
    """The end of what some commands have printed, as it grows."""

    data: bytearray = field(default_factory=bytearray)
    _readers: list[Callable[[bytes], None]] = field(default_factory=list, compare=False, repr=False)

    @contextmanager
    def copied_to(self, reader: Callable[[bytes], None]) -> Iterator[None]:
        """`reader` gets all that is added during the block."""
        self._readers.append(reader)
        try:
            yield
        finally:
            self._readers.remove(reader)

    def add(self, data: bytes | bytearray) -> None:
        for reader in self._readers:
            reader(bytes(data))
        self.data.extend(data)
        del self.data[:-_KEPT_BYTES]

    async def collect(self, data: bytes) -> None:
        self.add(data)

    def text(self, most: int = _KEPT_BYTES) -> str:
        return printable(masked(unstyled(self.data[-most:].decode(errors="replace")))).strip()


class Lack(NamedTuple):
    """Something that a command was kept from, as `children.access` would name it."""

    key: Literal["readable", "env"]
    item: str

    @property
    def words(self) -> str:
        if self.key == "readable":
            cause = "The sandbox hides"
        else:
            cause = "Children and checks do not get the secret in"
        fix = f'To allow it, add "{self.item}" to children.access.{self.key}, or run `acp-sidecar init`.'
        return f"{cause} {self.item}. {fix}"


@dataclass
class CommandResult:
    """It is filled in as the command goes, so that a cancelled one still has its output."""

    output: Output = field(default_factory=Output)
    code: int | None = None
    """None at the time limit."""
    report: Report | None = None
    """None where no known runner has said anything."""
    obstacle: str = ""
    """Why it has not passed, where that is not the command's own exit code."""
    fault: str = ""
    """Why it could not be run at all."""
    lacking: list[str] | None = None
    """What the child has that the command did not see. None where it ran on the child's very files."""
    services: list[str] = field(default_factory=list)
    """Those on its machine that it was refused, as `hosts` would name them."""
    lacked: list[Lack] = field(default_factory=list)
    """The hidden paths and withheld variables that it may have failed for."""
    withheld: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def passed(self) -> bool:
        return self.code == 0 and not (self.obstacle or self.fault)
