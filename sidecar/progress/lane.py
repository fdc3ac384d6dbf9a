"""The rules over the steps of one agent, or of one of its own sub-agents."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from sidecar.events import Step
from sidecar.progress.batches import Batches
from sidecar.progress.change import Change
from sidecar.progress.reading import Reading
from sidecar.progress.rules import balanced, strict
from sidecar.progress.rules.phases import ToolPhases
from sidecar.progress.rules.prose import ProseLoop
from sidecar.progress.rules.rule import Rule, Signal
from sidecar.progress.rules.unchanged import FilesUnchanged
from sidecar.progress.settings import CircuitSettings, Profile

_RULES: dict[Profile, tuple[type[Rule], ...]] = {
    "balanced": (*balanced.RULES, ProseLoop),
    "strict": (*strict.RULES, ProseLoop),
    "off": (),
}
_TRIES_TO_ACT = 2  # the first after a warning may have been on its way already
_PATIENCE = 30
"""For how many tries a warning counts, and for how many a sub-agent may go on past a stop."""


class Lane:
    def __init__(self, settings: CircuitSettings, can_warn: Callable[[], bool] | None, *, is_subagent: bool) -> None:
        self._settings = settings
        self._can_warn = can_warn
        self._is_subagent = is_subagent
        self._rules = [rule(settings) for rule in _RULES[settings.profile]]
        self.files = FilesUnchanged(settings, is_live=can_warn is not None)
        if settings.profile == "balanced" and not is_subagent:
            self._rules.append(self.files)
        self._tools = ToolPhases(settings) if settings.profile == "strict" else None
        self.batches = Batches()
        self.trip: Change | None = None
        self._warned: dict[str, None] = {}
        self._warned_at = 0
        self._told: list[int] = []
        """How many tries it had begun at each of the latest warnings that reached it."""
        self._overdue = 0

    def resets(self) -> list[Change]:
        changes = [Change("reset", name, "warned", "active") for name in self._warned]
        if self._tools:
            changes += self._tools.resets()
        return changes + ([Change("reset", self.trip.rule, "stopped", "active")] if self.trip else [])

    def blocks(self, tool: str) -> bool:
        return bool(self._tools and self._tools.blocks(tool))

    def told(self) -> None:
        self._told = [*self._told[-_PATIENCE:], self.batches.begun]

    def observe(self, step: Step | None, call_id: str | None) -> list[Change]:
        changes = []
        if step and step.text is not None:
            changes = self._prose(step.text, step.thought)
        else:
            reading = Reading(step) if step else None
            if reading and not self._tools and reading.was_cancelled:
                reading = None
            for number, steps in self.batches.finish(call_id, reading):
                changes += self._try(number, steps)
        stalled = next((rule for rule in self._rules if isinstance(rule, strict.Stalled)), None)
        for change in list(changes):
            if stalled and change.action == "warn" and not self.trip and (signal := stalled.warned()):
                changes += self._heed(stalled, signal, change.kind)
        return changes

    def _try(self, number: int, steps: Sequence[Reading]) -> list[Change]:
        changes = []
        if self._tools and (change := self._tools.call(steps[-1])):
            changes = [change]
        put_off = False
        for rule in self._rules:
            signal = rule.batch(steps)
            again = False
            if signal and signal.level == "stop" and self._is_too_soon(rule, number):
                signal = Signal("warn", signal.count)
                put_off = True
                again = not self._is_subagent and number - self._warned_at > _PATIENCE
            changes += self._heed(rule, signal, steps[-1].step.kind, again=again)
        if put_off:
            self._overdue += 1
        elif not self._warned:
            self._overdue = 0
        return changes

    def _is_too_soon(self, rule: Rule, number: int) -> bool:
        """A live agent is stopped only for a try that it chose after a warning. No warning reaches a sub-agent."""
        if self._can_warn is None or self._tools or self._settings.is_tuned(rule.name):
            return False
        if rule is self.files:  # it waits for its own warning
            return False
        if self._is_subagent:
            return self._overdue < _PATIENCE
        return self._can_warn() and not any(_TRIES_TO_ACT <= number - at <= _PATIENCE for at in self._told)

    def _prose(self, text: str, thought: bool) -> list[Change]:
        changes = []
        for rule in self._rules:
            if signal := rule.prose(text):
                changes += self._heed(rule, signal, None)
            elif isinstance(rule, strict.LongTextRepeat) and rule.was_new and not thought:
                for other in self._rules:
                    if isinstance(other, strict.STREAKS):
                        other.begin()
        return changes

    def _heed(self, rule: Rule, signal: Signal | None, kind: str | None, *, again: bool = False) -> list[Change]:
        """Turn a rule's signal into a change of phase, if it is one. `again` repeats a warning that has grown old."""
        warned = rule.name in self._warned
        if self.trip or (warned and signal and signal.level == "warn" and not again) or not (signal or warned):
            return []
        self._warned.pop(rule.name, None)
        if signal is None:
            return [Change("recover", rule.name, "warned", "active", kind=kind)]
        warning = Change(
            action="warn",
            rule=rule.name,
            before="warned" if warned else "active",
            after="warned",
            count=signal.count,
            kind=kind,
            reason=rule.complaint.format(count=signal.count),
            of_subagent=self._is_subagent,
        )
        if signal.level == "warn":
            self._warned[rule.name] = None
            self._warned_at = self.batches.begun
            return [warning]
        self.trip = replace(warning, action="stop", after="stopped")
        return [self.trip]
