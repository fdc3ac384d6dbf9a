"""The rule for an agent that has done its work, and goes on looking at it."""

from collections.abc import Hashable, Sequence

from sidecar.progress.change import FILES_UNCHANGED
from sidecar.progress.edits import edit_of
from sidecar.progress.reading import Counts, Reading
from sidecar.progress.rules.rule import Rule, Signal
from sidecar.progress.settings import CircuitSettings

_LOOK_EVERY = 5


class FilesUnchanged(Rule):
    """Counts the tries since the last change of work. Those that wait, or write something aside, are left out.

    In a recorded run the calls are all that is known. Live, only tries count that a look at the files has confirmed.
    """

    name = FILES_UNCHANGED
    complaint = "{count} steps have gone by since the last change to the work"

    def __init__(self, settings: CircuitSettings, *, is_live: bool) -> None:
        super().__init__(settings)
        self._is_live = is_live
        self.tries = 0
        """Of those that count. Each moment below is one of its values."""
        self._changed_at = 0
        self._looked_at = 0
        self._confirmed_at = 0
        self._asked_at: int | None = None
        self._has_written = False
        self._has_work = False
        self._states = Counts()

    def batch(self, steps: Sequence[Reading]) -> Signal | None:
        writes = [self.note(step) for step in steps]
        if not (any(writes) or all(step.waits for step in steps)):
            self.tries += 1
        now = self._confirmed_at if self._is_live else self.tries
        count = now - self._changed_at
        stop = self.settings.files_unchanged
        warn = stop // 2
        if not self._has_work or count < warn:
            return None
        has_gone_on = self._asked_at is not None and now - self._asked_at >= stop - warn
        if count >= stop and (has_gone_on or not self._is_live):
            return Signal("stop", count)
        return Signal("warn", count)

    def note(self, step: Reading) -> bool:
        """Take in a call of the agent or of a sub-agent. Returns whether it seems to write."""
        edit = edit_of(step)
        if edit == "work":
            self.restart()
            self._has_work |= not self._is_live
        self._has_written |= edit is not None
        return edit is not None

    def restart(self) -> None:
        self._changed_at = self.tries
        self._asked_at = None

    def asked(self) -> None:
        """The request to finish has reached the agent."""
        self._asked_at = self.tries

    def wants_a_look(self, *, is_alone: bool) -> bool:
        """Unless it `is_alone`, changes may be somebody else's, so one of its own calls must have seemed to write."""
        is_due = self.tries - max(self._looked_at, self._changed_at) >= _LOOK_EVERY
        return is_due and (is_alone or self._has_written)

    def begin_look(self) -> None:
        self._looked_at = self.tries

    def end_look(self, work: Hashable) -> None:
        """`work` names the state of its work, and is empty for none. A return to an earlier state is no change."""
        self._confirmed_at = self._looked_at
        if work and self._states.add(work) == 1:
            self._has_work = True
            self._changed_at = max(self._changed_at, self.tries - _LOOK_EVERY)
            self._asked_at = None
