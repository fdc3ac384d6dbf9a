"""The circuit: it reads an epoch's steps, and escalates from warn through block to stop."""

from collections.abc import Callable

from sidecar.events import Step
from sidecar.progress.change import Change, Verdict
from sidecar.progress.lane import Lane
from sidecar.progress.reading import Reading
from sidecar.progress.rules.unchanged import FilesUnchanged
from sidecar.progress.settings import CircuitSettings

_MAX_SUBAGENTS = 32


class Circuit:
    """One epoch of one agent. It reports each change of phase; once it has tripped it stays so."""

    def __init__(self, settings: CircuitSettings, can_warn: Callable[[], bool] | None = None) -> None:
        """`can_warn` is for a live agent: whether a warning can reach it in mid-turn."""
        self._settings = settings
        self._can_warn = can_warn
        self._begin()

    def _begin(self) -> None:
        self.steps = 0
        self.trip: Change | None = None
        self._own = Lane(self._settings, self._can_warn, is_subagent=False)
        self._subagents: dict[str, Lane] = {}

    def _lane(self, subagent: str | None) -> Lane:
        if subagent is None or self._settings.profile != "balanced":
            return self._own
        lane = self._subagents.pop(subagent, None) or Lane(self._settings, self._can_warn, is_subagent=True)
        self._subagents[subagent] = lane
        if len(self._subagents) > _MAX_SUBAGENTS:
            del self._subagents[next(iter(self._subagents))]
        return lane

    def reset(self) -> list[Change]:
        """A new epoch begins."""
        changes = [change for lane in (self._own, *self._subagents.values()) for change in lane.resets()]
        self._begin()
        return list(dict.fromkeys(changes))

    def blocks(self, tool: str) -> bool:
        return self._own.blocks(tool)

    @property
    def files(self) -> FilesUnchanged:
        """The rule that is told of the agent's files in this epoch."""
        return self._own.files

    def told(self) -> None:
        """A warning has been put before the agent."""
        self._own.told()

    def issued(self, call_id: str, subagent: str | None, reply: int | None) -> None:
        if self._settings.profile == "balanced":
            self._lane(subagent).batches.begin(call_id, reply)

    def observe(self, step: Step, call_id: str | None = None) -> list[Change]:
        """`call_id` ties a call to the moment when it was `issued`."""
        self.steps += not self.trip
        return self._judge(step.subagent, step, call_id)

    def left_out(self, call_id: str, subagent: str | None) -> list[Change]:
        """A call has ended that is no step."""
        return self._judge(subagent, None, call_id)

    def _judge(self, subagent: str | None, step: Step | None, call_id: str | None) -> list[Change]:
        if self.trip:
            return []
        lane = self._lane(subagent)
        if step and lane is not self._own:
            self.files.note(Reading(step))
        changes = lane.observe(step, call_id)
        self.trip = lane.trip
        return changes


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
