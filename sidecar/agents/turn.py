"""The state of one turn, and how it reads as an outcome. No I/O."""

import asyncio
from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Literal

from sidecar.agents.budget import Clock
from sidecar.agents.stream.receipts import Receipts
from sidecar.base.jsonio import Json, as_object
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.events import Status, Usage, total_usage
from sidecar.permissions.judge import Action, Ruling
from sidecar.progress.change import FILES_UNCHANGED
from sidecar.wire.peer import RpcError

MAX_REFUSALS = 3
_REFUSALS_NAMED = 3
_CUT_OFF = {
    "max_tokens": ("cut_off", "its answer was cut off at the model's token limit; ask for less, or send it on"),
    "max_turn_requests": ("cut_off", "it stopped at a limit of its own on steps or cost; ask for less, or send it on"),
    "context": ("context", "its prompt is too long for the model; give it a shorter task, or less history"),
    "refusal": ("refusal", "it refused the task"),
    "cancelled": ("engine", "it cancelled its own turn"),
    "no_progress": ("no_progress", "it stopped itself in a loop"),
}
"""The error class and the words for an agent's own stop reason."""


@dataclass(frozen=True)
class Ending:
    """Why a turn ended."""

    stop_reason: str | None
    error: str | None = None
    error_class: str | None = None
    progress_reason: str | None = None

    @property
    def status(self) -> Status:
        if self.error:
            return "error"
        if self.stop_reason == "cancelled":
            return "interrupted"
        return "completed"


CANCELLED = Ending("cancelled")


@dataclass
class Turn:
    clock: Clock
    calls_before: int = 0
    cost_before: float = 0
    said_before: int = 0
    """The agent's own counts when the turn began."""
    stop: Ending | None = None
    """Our reason for stopping it."""
    stopped: asyncio.Event = field(default_factory=asyncio.Event)
    phase: Literal["ended", "between rounds", "prompting"] = "ended"
    refused_files: dict[str, None] = field(default_factory=dict)
    lacked_a_yes: bool = False
    """Something was refused only because nobody could be asked."""
    cut_short: bool = False
    """Because of the stop, a request of the agent was answered `cancelled`."""
    receipts: Receipts = field(default_factory=Receipts)
    """Of its latest round."""
    reply: Json = field(default_factory=dict)
    rpc_error: RpcError | None = None
    requests: int = 0
    serving: int = 0
    """Requests of the agent that we have not answered yet."""
    refusal: str | None = None
    """Why the latest request of this round was refused."""
    quit_at: str | None = None
    """The latest refusal at which it ended a round."""
    refusals_in_a_row: int = 0
    granted: set[str] = field(default_factory=set)
    """The kinds of call that the user has allowed for all of it."""
    denied: Counter[str] = field(default_factory=Counter)
    unasked: Counter[str] = field(default_factory=Counter)
    changed_files: dict[str, None] = field(default_factory=dict)
    tokens: list[Usage | None] = field(default_factory=list)

    @property
    def running(self) -> bool:
        return self.phase != "ended"

    @property
    def prompting(self) -> bool:
        return self.phase == "prompting"

    def request_stop(self, ending: Ending) -> bool:
        """The first reason stands, but a user's cancel wins over a trip. Returns whether this is the first."""
        first = self.stop is None
        if self.stop is None or (ending == CANCELLED and self.stop.stop_reason == "no_progress"):
            self.stop = ending
        self.stopped.set()
        return first

    def note_refusal(self, ruling: Ruling, action: Action) -> None:
        """Of the first few that were about files, since the count alone names none."""
        if action.paths and len(self.refused_files) < _REFUSALS_NAMED:
            cause = ruling.reason if ruling.matched_by == "fence" else f"{action.paths[0]}: {ruling.reason}"
            self.refused_files[f"A call was refused ({ruling.kind}): {one_line(masked(cause), 300)}."] = None

    def ending(self, own: Ending | None) -> Ending:
        """Weigh the agent's own ending against our stop: the circuit does not rewrite a turn that finished.

        But one that was asked to finish, and had to be stopped, is no success, however it answers the stop.
        """
        if self.stop and self.stop.progress_reason == FILES_UNCHANGED:
            return self.stop
        finished = own is not None and own.status == "completed" and not self.cut_short
        if own and (self.stop is None or (finished and self.stop.stop_reason == "no_progress")):
            return own
        return self.stop or CANCELLED

    def usage(self, cost_now: float | None, *, partial: bool) -> Usage | None:
        tokens = total_usage(self.tokens)
        if tokens is None and not cost_now:
            return None
        cost = None
        if cost_now is not None:
            cost = round(max(cost_now - self.cost_before, 0), 8)
        usage = tokens or Usage(partial=True)
        return usage.model_copy(update={"cost_usd": cost, "partial": usage.partial or partial})


def past_time(engine: str, clock: Clock, limit: str) -> Ending:
    if limit == "timeout":
        return Ending(
            limit, f"{engine} timed out after {clock.timeout_s:g} s. Raise the time-out, or ask for less.", limit
        )
    return Ending(
        limit, f"{engine} was silent for {clock.idle_s:g} s. Raise limits.idle_s if it needs longer.", "timeout"
    )


def never_answered(engine: str, clock: Clock) -> Ending:
    """The engine's fault, so that another may take over."""
    cause = "Its provider may be down, or it may be waiting out a rate limit"
    fix = "Try again later, use another engine, or raise limits.idle_s"
    return Ending("idle", f"{engine} was silent for {clock.idle_s:g} s from the start. {cause}. {fix}.", "provider")


def tokens_of(reply: Json) -> Usage | None:
    """All zeros is how some engines say that they don't know."""
    reported = as_object(reply.get("usage"))
    names = ("inputTokens", "outputTokens", "totalTokens")
    figures: dict[str, Any] = {name: count for name in names if type(count := reported.get(name)) is int and count >= 0}
    if not any(figures.values()):
        return None
    return Usage.model_validate(figures)


def tokens_since(earlier: Usage | None, totals: Usage) -> Usage:
    """Totals that have gone down have begun anew."""
    names = ("input_tokens", "output_tokens", "total_tokens")
    counts = {name: getattr(totals, name) for name in names if getattr(totals, name) is not None}
    more = {name: count - (getattr(earlier, name, 0) or 0) for name, count in counts.items()}
    if min(more.values()) < 0:
        return totals
    return totals.model_copy(update=more)


def ending_of(engine: str, stop_reason: str | None, remapped: dict[str, str]) -> Ending:
    reason = remapped.get(stop_reason or "", stop_reason)
    if reason in (None, "end_turn"):
        return Ending(reason)
    error_class, words = _CUT_OFF.get(reason or "", ("engine", f"it stopped with the reason {reason!r}"))
    if reason == "context":
        reason = stop_reason
    return Ending(reason, f"{engine}: {words}.", error_class, "engine_loop" if reason == "no_progress" else None)
