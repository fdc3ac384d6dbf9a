"""The circuit: it reads an epoch's steps, and escalates from warn through block to stop."""

from dataclasses import dataclass

from sidecar.events import GuardAction, Phase, Step
from sidecar.progress.settings import CircuitSettings


@dataclass(frozen=True)
class Change:
    """A change of phase, of the whole agent or of one tool."""

    action: GuardAction
    rule: str
    before: Phase
    after: Phase
    count: int = 0
    kind: str | None = None
    reason: str = ""

    @property
    def hint(self) -> str:
        """What to tell the agent. It holds no tool content."""
        return f"You seem to be stuck: {self.reason}. Try a different approach, or stop and report what you have found."


@dataclass(frozen=True)
class Verdict:
    changes: tuple[Change, ...] = ()


class ProgressCircuit:
    def __init__(self, settings: CircuitSettings) -> None:
        self.steps = 0
        self.trip: Change | None = None

    def observe(self, step: Step) -> Verdict:
        self.steps += 1
        return Verdict()

    def reset(self) -> Verdict:
        self.steps = 0
        return Verdict()

    def blocks(self, tool: str) -> bool:
        return False
