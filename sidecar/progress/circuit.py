"""The circuit: it reads an epoch's steps, and escalates from warn through block to stop."""

from sidecar.events import Step
from sidecar.progress import balanced, strict
from sidecar.progress.change import Change, Verdict
from sidecar.progress.phases import ToolPhases
from sidecar.progress.prose import ProseLoop
from sidecar.progress.reading import Reading
from sidecar.progress.rule import Rule, Signal
from sidecar.progress.settings import CircuitSettings, Profile

_RULES: dict[Profile, tuple[type[Rule], ...]] = {
    "balanced": (*balanced.RULES, ProseLoop),
    "strict": (*strict.RULES, ProseLoop),
    "off": (),
}


class Circuit:
    """One epoch of one agent. It reports each change of phase; once it has tripped it stays so."""

    def __init__(self, settings: CircuitSettings) -> None:
        self._settings = settings
        self._begin()

    def _begin(self) -> None:
        self.steps = 0
        self.trip: Change | None = None
        self._rules = [rule(self._settings) for rule in _RULES[self._settings.profile]]
        self._tools = ToolPhases(self._settings) if self._settings.profile == "strict" else None
        self._warned: dict[str, None] = {}

    def reset(self) -> list[Change]:
        """A new epoch begins."""
        changes = [Change("reset", name, "warned", "active") for name in self._warned]
        changes += self._tools.resets() if self._tools else []
        changes += [Change("reset", self.trip.rule, "stopped", "active")] if self.trip else []
        self._begin()
        return changes

    def blocks(self, tool: str) -> bool:
        return bool(self._tools and self._tools.blocks(tool))

    def observe(self, step: Step) -> list[Change]:
        if self.trip:
            return []
        self.steps += 1
        changes = self._call(step) if step.text is None else self._prose(step.text, step.thought)
        stalled = next((rule for rule in self._rules if isinstance(rule, strict.Stalled)), None)
        for change in list(changes):
            if stalled and change.action == "warn" and not self.trip and (signal := stalled.warned()):
                changes += self._heed(stalled, signal, change.kind)
        return changes

    def _call(self, step: Step) -> list[Change]:
        reading = Reading(step)
        changes = [change] if self._tools and (change := self._tools.call(reading)) else []
        for rule in self._rules:
            changes += self._heed(rule, rule.call(reading), step.kind)
        return changes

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

    def _heed(self, rule: Rule, signal: Signal | None, kind: str | None) -> list[Change]:
        """Turn a rule's signal into a change of phase, if it is one."""
        warned = rule.name in self._warned
        if self.trip or (warned and signal and signal.level == "warn") or not (signal or warned):
            return []
        self._warned.pop(rule.name, None)
        if signal is None:
            return [Change("recover", rule.name, "warned", "active", kind=kind)]
        reason = rule.complaint.format(count=signal.count)
        if signal.level == "warn":
            self._warned[rule.name] = None
            return [Change("warn", rule.name, "active", "warned", signal.count, kind, reason)]
        self.trip = Change("stop", rule.name, "warned" if warned else "active", "stopped", signal.count, kind, reason)
        return [self.trip]


class ProgressCircuit:
    """Tells, step by step, whether an agent is still getting anywhere. It does no I/O.

    `profile` is `balanced`, `strict` or `off`; the thresholds are the keys of `circuit` in the config.
    """

    def __init__(self, profile: str = "balanced", **thresholds: float) -> None:
        self._circuit = Circuit(CircuitSettings.model_validate({"profile": profile, **thresholds}))

    def observe(self, step: Step) -> Verdict:
        """A warning or a block comes once. After a stop, each step gives that stop again, until `reset`."""
        changes = self._circuit.observe(step)
        if trip := self._circuit.trip:
            return Verdict("stop", trip.rule, trip.reason)
        for action in ("block", "warn"):
            if change := next((each for each in changes if each.action == action), None):
                return Verdict("block" if action == "block" else "warn", change.rule, change.reason)
        return Verdict()

    def blocks(self, tool: str) -> bool:
        """Whether calls of the tool with this name should be rejected."""
        return self._circuit.blocks(tool)

    def reset(self) -> None:
        """Begin a new epoch, as at a new message from the user."""
        self._circuit.reset()
