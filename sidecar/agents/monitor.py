"""The progress circuit on a live agent: recorded entries in; events, hints and a stop out."""

import asyncio
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress

import anyio

from sidecar.agents.spec import AgentSpec
from sidecar.agents.turn import Ending
from sidecar.base import log
from sidecar.base.errors import SidecarError
from sidecar.events import ChildCheck, ChildGuard
from sidecar.history.entries import CallFinished, CallStarted, Decided, Entry, Prompted, opens_epoch, step_of
from sidecar.history.record import Record
from sidecar.permissions.judge import known_kind
from sidecar.progress.change import FILES_UNCHANGED, FINISH, STUCK, Change
from sidecar.progress.circuit import Circuit
from sidecar.progress.settings import CircuitSettings

MAX_PENDING_HINTS = 3


def advance(circuit: Circuit, entry: Entry) -> list[Change]:
    """The one way in which an entry reaches a circuit, live or from the ledger."""
    if opens_epoch(entry):
        return circuit.reset()
    step = step_of(entry)
    if type(entry) is CallFinished:
        if step:
            return circuit.observe(step, entry.call_id)
        return circuit.left_out(entry.call_id, entry.subagent)
    if type(entry) is CallStarted:
        circuit.issued(entry.call_id, entry.subagent, entry.reply)
    elif type(entry) is Prompted and entry.origin == "hint":
        if STUCK in entry.text:
            circuit.told()
        if FINISH in entry.text:
            circuit.files.asked()
    elif _brings_new_work(entry):
        circuit.files.restart()
    return circuit.observe(step) if step else []


def _brings_new_work(entry: Entry) -> bool:
    """A check of the agent's answer, or a result of a child of its own."""
    if type(entry) is Decided:
        return isinstance(entry.event, ChildCheck)
    return type(entry) is Prompted and entry.origin == "delivery"


def rebuilt(settings: CircuitSettings, entries: Sequence[Entry], can_warn: Callable[[], bool] | None = None) -> Circuit:
    """If the record shows no stop, any that was due had been put off for a warning."""
    events = (entry.event for entry in entries if type(entry) is Decided)
    stopped = any(isinstance(event, ChildGuard) and event.action == "stop" for event in events)
    rebuilding = True
    circuit = Circuit(settings, can_warn and (lambda: not stopped if rebuilding else can_warn()))
    for entry in entries:
        advance(circuit, entry)
    rebuilding = False
    return circuit


class CircuitMonitor:
    def __init__(
        self,
        spec: AgentSpec,
        announce: Callable[[ChildGuard], None],
        on_hint: Callable[[], object],
        stop: Callable[[Ending], None],
        steerable: Callable[[], bool],
    ) -> None:
        self._spec = spec
        self._announce = announce
        self._on_hint = on_hint
        self._stop = stop
        self._steerable = steerable
        self._turned_down = False
        self.circuit = Circuit(spec.config.circuit, self.can_warn)
        self._behind = False
        self._called = asyncio.Event()
        self.hints: list[str] = []
        """Warnings that the agent has not been given yet."""

    async def resume(self, record: Record) -> None:
        """Take up the record's epoch. A user's message usually ends it next, so one with no verdict is judged late."""
        if not record.seq:
            return
        self._behind = True
        if any(type(each) is Decided and isinstance(each.event, ChildGuard) for each in await record.epoch("event")):
            await self.catch_up(record)

    async def catch_up(self, record: Record) -> None:
        """Before a turn that goes on in the epoch."""
        while self._behind:
            seen = record.seq
            settings = self._spec.config.circuit
            epoch = await record.epoch()
            self.circuit = await anyio.to_thread.run_sync(rebuilt, settings, epoch, self.can_warn)
            self._behind = record.seq != seen

    async def watch_files(self, look: Callable[[], Awaitable[str]], is_alone: bool) -> None:
        """Look at the agent's work whenever the circuit wants that, until cancelled. The agent never waits for it."""
        while True:
            await self._called.wait()
            self._called.clear()
            rule = self.circuit.files
            if rule.wants_a_look(is_alone=is_alone):
                rule.begin_look()
                with suppress(SidecarError, OSError):  # a file may be half written; a failed look confirms nothing
                    rule.end_look(await look())

    def can_warn(self) -> bool:
        return self._steerable() and not self._turned_down

    def blocks(self, tool: str) -> bool:
        return self.circuit.blocks(tool)

    def take_hints(self) -> str:
        hints = self.hints
        self.hints = []
        return "\n".join(hints)

    def put_back(self, hints: str) -> None:
        """They could not be given just now, and go with the next prompt."""
        self.hints.insert(0, hints)
        self._turned_down = True

    def on_entry(self, entry: Entry) -> None:
        if opens_epoch(entry):
            self.hints.clear()
            self._behind = False
        elif self._behind:
            return
        if type(entry) is Prompted:
            self._turned_down = False
        changes = advance(self.circuit, entry)
        if type(entry) is CallFinished:
            self._called.set()
        for change in changes:
            self._report(change)
            if change.rule == FILES_UNCHANGED and not self._steerable():  # by its next prompt it will have finished
                continue
            if change.action in ("warn", "block") and change.hint not in self.hints:
                self.hints = [*self.hints, change.hint][:MAX_PENDING_HINTS]
                self._on_hint()
        if (trip := self.circuit.trip) and (changes or step_of(entry)):
            error = f"{self._spec.engine_name} was stopped because it made no progress: {trip.reason} ({trip.rule})."
            self._stop(Ending("no_progress", error, "no_progress", trip.rule))

    def _report(self, change: Change) -> None:
        try:
            self._announce(
                ChildGuard(
                    child_id=self._spec.child_id,
                    action=change.action,
                    rule=change.rule,
                    tool_kind=known_kind(change.kind) if change.kind else None,
                    from_phase=change.before,
                    to_phase=change.after,
                    count=change.count,
                    steps=self.circuit.steps,
                )
            )
        except Exception:  # the verdict stands whether or not it could be recorded
            log.survived("a guard event could not be recorded")
