"""The one turn runner, for lead and children: rounds of prompts, limits, stopping, and the outcome."""

import asyncio
import math
import os
from collections.abc import Awaitable, Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import anyio

from sidecar.agents import failures
from sidecar.agents.budget import Budget
from sidecar.agents.connection import handshake
from sidecar.agents.connection.link import Link
from sidecar.agents.spec import AgentSpec
from sidecar.agents.stream.reader import MAX_OPEN_CALLS, Item, UpdateReader
from sidecar.agents.stream.receipts import Receipts
from sidecar.agents.turn import (
    CANCELLED,
    MAX_REFUSALS,
    Ending,
    Turn,
    ending_of,
    never_answered,
    past_time,
    tokens_of,
    tokens_since,
)
from sidecar.base import awake
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_object
from sidecar.base.text import defused, framed, one_line, whole
from sidecar.events import AcpOutcome, Usage, total_usage
from sidecar.history.entries import Prompted, TurnEnded
from sidecar.history.record import Record
from sidecar.wire.peer import RpcError

UNREACHABLE_S = 20
Prompt = Sequence[Prompted]
FollowUp = Callable[[], Awaitable[Prompt]]
"""Called each time that a round has ended normally. Returns the next round's prompt, or nothing to end the turn."""
_LATE_WAITS = 20


class Moments(NamedTuple):
    """Told at once, before any further message is read, for whoever must keep the order of the agent's."""

    prompted: Callable[[], None] = lambda: None
    failed: Callable[[], None] = lambda: None
    """Its answer to a prompt has ended the turn, and not normally."""


def note(text: str) -> Prompted:
    """The sidecar's own words to an agent."""
    return Prompted.of("hint", framed("sidecar-note", defused(text)))


class Driven(Protocol):
    """What the runner needs of its agent."""

    spec: AgentSpec
    record: Record
    link: Link
    session_id: str

    def publish(self, items: list[Item]) -> None: ...

    def take_hints(self) -> str: ...

    def void_questions(self) -> None: ...


class AgentRunner:
    def __init__(self, agent: Driven, reader: UpdateReader, on_stop: Callable[[], None]) -> None:
        self._agent = agent
        self._spec = agent.spec
        self._reader = reader
        self._on_stop = on_stop
        self.abandoned = False
        """A prompt was never answered, so the session can take no other."""
        self.remarks: dict[str, None] = {}
        """For the notes of the next outcome."""
        self._token_totals: Usage | None = None
        self._is_new_session = True
        self._budget = Budget()
        self.turn = Turn(self._budget.clock)
        """The present one, or the last."""

    async def run(
        self, prompt: Prompt, follow_up: FollowUp, params: Json, budget: Budget, moments: Moments
    ) -> AcpOutcome:
        reader = self._reader
        turn = Turn(budget.clock, reader.calls_begun, reader.cost_usd or 0, reader.said, phase="between rounds")
        self.turn = turn
        self._budget = budget
        own = None
        self._reader.prose.forget_answer()
        try:
            async with anyio.create_task_group() as rounds:
                rounds.start_soon(self._watch, turn, rounds.cancel_scope)
                while prompt and not turn.stop:
                    own = None
                    own = await self._round(turn, prompt, params, moments)
                    own, prompt = self._weighed(turn, own)
                    params = {}
                    if own.status == "completed" and not turn.stop:
                        prompt = await follow_up()
                    elif not (prompt or turn.stop):
                        moments.failed()
                turn.phase = "ended"
                rounds.cancel_scope.cancel()
        finally:
            if turn.prompting:  # it ignored the stop, or we are being cancelled ourselves
                self.stop(CANCELLED)
                self.abandoned = True
            if turn.stop:
                self._agent.record.ledger.hurry()
            turn.phase = "ended"
            budget.calls, budget.cost_usd = self._spent()
            self._end_round()
            self._agent.link.process.sweep()
            outcome = self._outcome(turn, self._unless_empty(turn, turn.ending(own)))
        return outcome

    def stop(self, ending: Ending, params: Json | None = None) -> None:
        turn = self.turn
        if turn.running and turn.request_stop(ending):
            if turn.prompting:
                self._agent.link.notify("session/cancel", (params or {}) | {"sessionId": self._agent.session_id})
            self._agent.void_questions()
            self._on_stop()

    def _spent(self) -> tuple[int, float]:
        """With what other engines have spent on this turn."""
        calls = self._reader.calls_begun - self.turn.calls_before
        cost = (self._reader.cost_usd or 0) - self.turn.cost_before
        return self._budget.calls + calls, self._budget.cost_usd + cost

    def check_budgets(self) -> None:
        (calls, cost) = self._spent()
        limits = self._spec.config.limits
        if limits.max_tool_calls and calls > limits.max_tool_calls:
            self.past_limit(f"it made more than limits.max_tool_calls ({limits.max_tool_calls}) calls", "budget")
        elif limits.max_cost_usd and cost > limits.max_cost_usd:
            self.past_limit(f"it cost more than limits.max_cost_usd (${limits.max_cost_usd:g})", "budget")
        elif len(self._reader.open_calls) > MAX_OPEN_CALLS:
            self.past_limit(f"more than the limit of {MAX_OPEN_CALLS} tool calls are open")

    def past_limit(self, limit: str, error_class: str = "limit") -> None:
        if not self._spec.is_lead:
            self.stop(Ending("budget", f"{self._spec.engine_name} was stopped: {limit}.", error_class))

    async def _round(self, turn: Turn, prompt: Prompt, params: Json, moments: Moments) -> Ending:
        """One `session/prompt`."""
        record = self._agent.record
        self._agent.publish([*self._reader.prose.interrupt(supersedes=any(part.origin == "user" for part in prompt))])
        for part in prompt:
            if part.origin != "seed" or not self._spec.is_lead:  # a lead's history is in its session already
                record.append(part)
        if hints := self._agent.take_hints():
            prompt = [note(hints), *prompt]
            record.append(prompt[0])
        if turn.stop:
            return turn.stop
        self._reader.receipts = Receipts()
        turn.receipts = self._reader.receipts
        self._reader.engine_failed = False
        turn.refusal = None
        turn.phase = "prompting"
        turn.clock.heard()
        asyncio.get_running_loop().call_soon(moments.prompted)  # the request is posted before its first wait
        ending = await self._prompt(turn, params | {"prompt": [block for part in prompt for block in part.blocks]})
        turn.phase = "between rounds"
        if not (self._spec.is_lead or turn.stop) and self._agent.link.alive:
            await self._late_text(turn)
        self._end_round()
        if self._reader.engine_failed and ending.status == "completed":
            words = self._reader.prose.answer()[-1000:]
            ending = self._engine_error(failures.class_of(self._spec.engine, words), words)
        if not record.row.native_id and ending.stop_reason not in ("engine_error", "crashed"):
            record.row.native_id = self._agent.session_id
            record.save()
        return ending

    async def _prompt(self, turn: Turn, params: Json) -> Ending:
        link = self._agent.link
        params = params | {"sessionId": self._agent.session_id}
        try:
            try:
                reply: Any = await link.request("session/prompt", params)
            except RpcError as error:
                if not await handshake.logged_in_after(link, error) or turn.stop:
                    raise
                reply = await link.request("session/prompt", params)
        except RpcError as error:
            turn.rpc_error = error
            return self._engine_error(failures.class_of_error(self._spec.engine, error), failures.words_of(error))
        except SidecarError as error:
            if not link.excess:
                return Ending("crashed", f"{error}{link.obstacles('')}", "crash")
        if link.excess:  # also when its answer came right behind the message that was dropped
            return Ending("engine_error", link.excess, "limit")
        turn.reply = as_object(reply)
        turn.tokens.append(self._new_tokens(tokens_of(turn.reply)))
        reason = one_line(str(turn.reply.get("stopReason") or ""), 60) or None
        return ending_of(self._spec.engine_name, reason, self._spec.engine.dialect.stop_reasons)

    def _new_tokens(self, reported: Usage | None) -> Usage | None:
        if reported is None or self._spec.engine.dialect.token_totals == "turn":
            return reported
        earlier = self._token_totals
        self._token_totals = reported
        return tokens_since(earlier, reported)

    async def count_on(self) -> None:
        """For a session that was reloaded. Some engines' totals then include its earlier turns."""
        dialect = self._spec.engine.dialect
        self._is_new_session = False
        if dialect.cost_survives_reload or dialect.token_totals == "session":
            spent = total_usage(await self._agent.record.usages())
            if spent and dialect.cost_survives_reload:
                self._reader.cost_usd = self._reader.cost_usd or spent.cost_usd
            if dialect.token_totals == "session":
                self._token_totals = spent

    async def _late_text(self, turn: Turn) -> None:
        """Some agents let their response overtake their last words. A child's process would not live to send them."""
        self._agent.void_questions()
        for _ in range(_LATE_WAITS if self._spec.engine.dialect.late_text_s else 0):
            said = self._reader.said
            with awake.move_on_after(self._spec.engine.dialect.late_text_s):
                await turn.stopped.wait()
            if said == self._reader.said:
                break

    def _end_round(self) -> None:
        self._agent.void_questions()
        self._agent.publish(self._reader.end_round())

    def _engine_error(self, error_class: str, words: str) -> Ending:
        link = self._agent.link
        message = failures.described(self._spec.engine, link.greeting, error_class, words, link.models)
        return Ending("engine_error", message + link.obstacles(words, wants_login=error_class == "login"), error_class)

    def provider_unreachable(self, cause: str, seconds: float) -> None:
        """Agents try again for minutes or for ever, in silence. It is worth a longer wait if none can take over."""
        patience = UNREACHABLE_S * (1 if self._spec.engine.fallback else 6)
        if seconds >= patience and self.turn.prompting and not (self._spec.is_lead or self._reader.open_calls):
            self.stop(self._engine_error("provider", f"{cause}, for {seconds:.0f} s now"))

    def _weighed(self, turn: Turn, own: Ending) -> tuple[Ending, Prompt]:
        """What a round's ending really means, and the prompt that may mend it."""
        if own.stop_reason == "cancelled" and turn.refusal:
            return self._after_refusal(turn, turn.refusal)
        if own.status != "completed" or self._spec.is_lead:
            return own, ()
        if self._reader.refused_last and (reason := turn.refusal or turn.quit_at):
            self.remarks[f"It quit at a refusal ({one_line(reason, 300)}), and was told to go on."] = None
            return self._after_refusal(turn, reason)
        return own, ()

    def _unless_empty(self, turn: Turn, ending: Ending) -> Ending:
        did_something = self._reader.said > turn.said_before or self._made_calls(turn) or turn.requests
        if did_something or ending.status != "completed" or self._spec.is_lead:
            return ending
        silence = self._agent.link.explain("ended its turn with no answer and no tool call; try it again")
        return Ending(ending.stop_reason, silence, "empty")

    def _after_refusal(self, turn: Turn, refusal: str) -> tuple[Ending, Prompt]:
        """Some engines end their prompt at a refusal. Tell them why, and let them go on."""
        turn.refusals_in_a_row += 1
        reason = one_line(refusal, 300)
        turn.quit_at = reason
        error = f"{self._spec.engine_name} could not go on: {reason}. Give it a policy that allows what the task needs."
        again = f"Your last tool call was refused: {reason}. Do not try it again. Go on without it, and answer."
        return Ending("denied", error, "denied"), [note(again)] if turn.refusals_in_a_row < MAX_REFUSALS else []

    async def _watch(self, turn: Turn, rounds: anyio.CancelScope) -> None:
        """Stop the turn at its time limits. Once it is stopped, give the agent its grace and no more."""
        judging = False
        while turn.running and not turn.stop:
            busy = bool(self._reader.open_calls or turn.serving) or not turn.prompting
            seconds, limit = turn.clock.next_limit(busy=busy)
            if seconds > 0:
                with anyio.move_on_after(min(seconds, awake.TICK_S) if seconds < math.inf else None):
                    await turn.stopped.wait()
            elif judging:
                mute = limit == "idle" and not (self._made_calls(turn) or self._reader.said > turn.said_before)
                if mute:
                    self.stop(never_answered(self._spec.engine_name, turn.clock))
                else:
                    self.stop(past_time(self._spec.engine_name, turn.clock, limit))
            else:
                await awake.read_waiting_input()
            judging = seconds <= 0
        if turn.prompting:
            await self._grace()
        rounds.cancel()

    async def _grace(self) -> None:
        watch = awake.Stopwatch()
        while (left := self._spec.config.limits.cancel_grace_s - watch()) > 0:
            if pace := self._agent.link.pace:  # while a stalled editor keeps us from reading, no answer can reach us
                await pace()
            await anyio.sleep(min(left, awake.TICK_S))
        await awake.read_waiting_input()

    def _outcome(self, turn: Turn, ending: Ending) -> AcpOutcome:
        spec = self._spec
        record = self._agent.record
        for limit in ("max_cost_usd", "session_cost_usd"):
            if getattr(spec.config.limits, limit) and self._reader.cost_usd is None and not spec.is_lead:
                self.remarks[f"limits.{limit} is not enforceable: {spec.engine_name} reports no cost."] = None
        notes = list(self.remarks)
        if not spec.is_lead:
            notes += turn.refused_files
        self.remarks = {}
        dialect = spec.engine.dialect
        is_partial = (dialect.last_call_usage and self._made_calls(turn)) or (
            dialect.asks_for_title and self._is_new_session
        )
        self._is_new_session = False
        usage = turn.usage(self._reader.cost_usd, partial=is_partial)
        record.append(TurnEnded(status=ending.status, stop_reason=ending.stop_reason, error=ending.error, usage=usage))
        answer = self._reader.prose.answer()
        self._reader.prose.forget_answer()
        return AcpOutcome(
            child_id=spec.child_id,
            engine=spec.engine_name,
            record_id=record.row.id,
            status=ending.status,
            answer=answer,
            usage=usage,
            denied=dict(turn.denied),
            unasked=dict(turn.unasked),
            changed_files=sorted({self.relative(path) for path in turn.changed_files}),
            sandboxed=spec.sandboxed,
            notes=notes,
            **vars(ending),
        )

    def _made_calls(self, turn: Turn) -> bool:
        return self._reader.calls_begun > turn.calls_before

    def relative(self, path: str) -> str:
        """As a person would name it: from the working folder, if it is in there."""
        path = path and os.path.normpath(path)
        for root in (self._spec.cwd, self._spec.cwd.resolve()):
            if Path(path).is_relative_to(root):
                return whole(Path(path).relative_to(root).as_posix())
        return whole(path)
