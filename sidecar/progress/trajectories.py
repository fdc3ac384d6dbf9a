"""The circuit over a recorded run, in the format that `replay` reads."""

from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, ConfigDict

from sidecar.events import CallStatus, Step
from sidecar.progress.change import FILES_UNCHANGED
from sidecar.progress.circuit import Circuit
from sidecar.progress.settings import CircuitSettings


class RecordedStep(BaseModel):
    """A call, and the prose before it."""

    model_config = ConfigDict(defer_build=True)

    text: str | None = None
    name: str | None = None
    kind: str | None = None
    input: Any = None
    status: CallStatus = "completed"
    output: str | None = None
    subagent: str | int | None = None

    def steps(self) -> list[Step]:
        who = None
        if self.subagent not in (None, ""):
            who = str(self.subagent)
        call = Step(self.name or "", self.kind or "other", self.input, self.status, self.output, subagent=who)
        is_call = self.name or self.kind or self.input is not None
        steps = []
        if self.text:
            steps.append(Step(text=self.text, subagent=who))
        if is_call:
            steps.append(call)
        return steps


class Run(BaseModel):
    model_config = ConfigDict(defer_build=True)

    id: str | int
    steps: list[RecordedStep]


@dataclass(frozen=True)
class Replayed:
    """Steps count from 0."""

    stop_step: int | None
    warn_step: int | None
    reason: str | None
    asked_step: int | None
    """Where it is first asked to finish."""


def replay(run: Run, settings: CircuitSettings) -> Replayed:
    circuit = Circuit(settings)
    warned = None
    asked = None
    for number, recorded in enumerate(run.steps):
        for step in recorded.steps():
            changes = circuit.observe(step)
            if warned is None and any(change.action in ("warn", "block") for change in changes):
                warned = number
            if asked is None and any((change.action, change.rule) == ("warn", FILES_UNCHANGED) for change in changes):
                asked = number
        if circuit.trip:
            return Replayed(number, warned, circuit.trip.rule, asked)
    return Replayed(None, warned, None, asked)
