"""What the circuit says."""

from dataclasses import dataclass
from typing import Literal

from sidecar.events import GuardAction, Phase

STUCK = "You seem to be stuck"
FINISH = "If the task is done, give your final answer now"
FILES_UNCHANGED = "files_unchanged"


@dataclass(frozen=True)
class Change:
    """A change of phase, of one rule or of one tool. Its words hold no tool content."""

    action: GuardAction
    rule: str
    before: Phase
    after: Phase
    count: int = 0
    kind: str | None = None
    reason: str = ""
    of_subagent: bool = False

    @property
    def hint(self) -> str:
        if self.rule == FILES_UNCHANGED:
            return f"{self.reason}. {FINISH}. If it is not, say in one sentence what is left, and do that."
        if self.of_subagent:
            return f"One of your sub-agents seems to be stuck: {self.reason}. Stop it, or give it another approach."
        return f"{STUCK}: {self.reason}. Try a different approach, or stop and report what you have found."


@dataclass(frozen=True)
class Verdict:
    """What a step calls for. `action` is None when work may simply go on."""

    action: Literal["warn", "block", "stop"] | None = None
    rule: str | None = None
    reason: str | None = None
