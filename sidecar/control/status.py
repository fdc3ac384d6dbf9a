"""One child at one moment, as `watch` shows it."""

from dataclasses import dataclass, field

from sidecar.base.redact import masked
from sidecar.base.text import printable, unstyled

OUTPUT_LINES = 30


@dataclass
class ChildStatus:
    """Its texts are single printable lines."""

    session_id: str
    child_id: str
    record_id: str
    engine: str
    folder: str
    task: str
    state: str
    running: bool
    seconds: float = 0
    cost_usd: float | None = None
    check: str | None = None
    """The status of its check's latest run."""
    doing: str = ""
    output: list[str] = field(default_factory=list)
    """The end of what its present command has printed, or of what it is saying."""
    news: str = ""
    """What has just happened, if that is the reason for this status."""


def last_lines(text: str) -> list[str]:
    """Of a line that was written over, as by a progress bar, the last state."""
    lines = unstyled(masked(text[-8000:])[-4000:]).split("\n")
    return [_indented(line.rstrip().rpartition("\r")[2]) for line in lines if line.strip()][-OUTPUT_LINES:]


def _indented(line: str) -> str:
    return printable(line[:300].expandtabs(4))[:300]
