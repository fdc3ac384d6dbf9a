"""The scheduler: it issues every prompt that the lead gets, the user's first, and never two at once."""

import asyncio
import re
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import anyio

from sidecar.agents.agent import Agent
from sidecar.agents.connection import handshake
from sidecar.agents.runner import Moments, Prompt, note
from sidecar.agents.turn import CANCELLED
from sidecar.base import log
from sidecar.base.errors import AcpUnavailable, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.base.text import label, one_line
from sidecar.child.failover import ENGINE_FAULTS, class_of_start, with_failover
from sidecar.events import LEAD, AcpOutcome, Edit
from sidecar.history.entries import Prompted, Shown, TurnEnded, block_text
from sidecar.pool.pool import ChildPool
from sidecar.session.front import Front
from sidecar.session.lead import Lead
from sidecar.wire.peer import LOGIN_NEEDED, RpcError

ENDED: Json = {"stopReason": "end_turn"}
WAS_CANCELLED: Json = {"stopReason": "cancelled"}
_OF_ONE_ANSWER = ("cut_off", "refusal")  # failures after which the lead is still fit to be woken
_COMMAND = re.compile(r"/([^\s/]+)(?:\s|$)")


class Interrupted(SidecarError):
    def __init__(self) -> None:
        super().__init__("cancelled by the user")


class _Leg(NamedTuple):
    fault: str
    result: tuple[Agent, AcpOutcome] | Exception


@dataclass
class _Job:
    work: Callable[[], Awaitable[Any]]
    result: asyncio.Future[Any] = field(default_factory=lambda: asyncio.get_running_loop().create_future())


class Conversation:
    def __init__(self, pool: ChildPool, lead: Lead, front: Front) -> None:
        self.pool = pool
        self.lead = lead
        self.front = front
        self._notes: list[str] = pool.context.session.settings.setdefault("notes", [])
        self.cancels = 0
        self._notes_sent = 0
        self._requests: deque[_Job] = deque()
        self._resting = True  # no wake: after a cancel or a failure, and until the editor knows the session
        self._closing = False
        self._interrupted = False
        self._checked_tools = False
        self._setting_up: anyio.CancelScope | None = None
        self._holds: list[Callable[[], None]] = []
        self._behind_prompt: list[tuple[str, Json]] | None = None  # notifications, while a prompt is on its way
        self._only_a_command = False

    async def run(self) -> None:
        """Until `close`."""
        while self._requests or not self._closing:
            if self._requests:
                await self._do(self._requests.popleft())
            elif not self._resting and self.pool.mailbox(LEAD).wakes:
                await self._wake()
            else:
                await self.pool.changed()

    def begin(self) -> None:
        self._resting = self._interrupted
        self.pool.notify()

    def close(self) -> None:
        self._closing = True
        self.cancel()

    def cancel(self, params: Json | None = None) -> None:
        """Nothing starts by itself until the user's next prompt."""
        self.cancels += 1
        self._resting = True
        self._interrupted = True
        while self._requests:
            if not (waiting := self._requests.popleft().result).done():
                waiting.set_exception(Interrupted())
        if self._setting_up:
            self._setting_up.cancel()
        if self.lead.agent:
            self.lead.agent.stop(CANCELLED, params)
        self.pool.cancel()
        self.pool.notify()

    async def in_turn(self, work: Callable[[], Awaitable[Any]]) -> Any:
        """Have the scheduler do `work` when the lead is free. Raises Interrupted at a cancel."""
        if self._closing:
            raise Interrupted
        self._requests.append(job := _Job(work))
        self.pool.notify()
        return await job.result

    async def _do(self, job: _Job) -> None:
        if job.result.done():
            return
        self._interrupted = False
        try:
            value = await job.work()
        except Exception as error:
            if not job.result.done():
                job.result.set_exception(error)
        else:
            if not job.result.done():
                job.result.set_result(value)
        await anyio.lowlevel.checkpoint()  # whoever waited takes its holds now
        self.take_holds()()

    def take_holds(self) -> Callable[[], None]:
        """The lead's updates that came after its answer wait for ours. Call the result once that is sent."""
        holds = self._holds
        self._holds = []

        def release() -> None:
            for each in holds:
                each()

        return release

    @contextmanager
    def interruptible(self) -> Iterator[None]:
        if self._interrupted:
            raise Interrupted
        with anyio.CancelScope() as self._setting_up:
            yield
        if self._interrupted:
            raise Interrupted

    def say(self, markdown: str) -> None:
        self.lead.record.append(Shown(update=self.front.say(markdown)))

    def show_edit(self, title: str, edit: Edit) -> None:
        self.lead.record.append(Shown(update=self.front.show_edit(title, edit)))

    def tell_lead(self, text: str) -> None:
        """Of what the user has done by a command. It goes with the next prompt, also after a restart."""
        self._notes.append(text)
        self.touch("")

    def touch(self, title: str) -> None:
        """Note that the session is in use, and name it if it has no name yet."""
        session = self.pool.context.session
        if not session.title and (title := one_line(masked(title), 80)):
            session.title = title
            self.front.titled(title)
        session.updated = time.time()
        self.pool.ledger.save(session)

    async def hand_over(self, engine: str) -> None:
        """For work that the scheduler is doing."""
        if engine != self.lead.engine:
            with self.interruptible():
                await self.lead.hand_over(engine)

    async def prompt(self, params: Json) -> Json:
        """A message from the user to the lead. Returns the response for the editor."""
        said = Prompted(origin="user", blocks=params["prompt"])
        extra = {key: value for key, value in params.items() if key not in ("prompt", "sessionId")}
        if self._behind_prompt is None and not (self.lead.agent and self.lead.agent.latest_turn.running):
            self._behind_prompt = []
        try:
            reply: Json = await self.in_turn(lambda: self.converse(said, extra))
        finally:
            self._prompted()
        return reply

    def notify_lead(self, method: str, params: Json) -> None:
        """It does not overtake a prompt, unless that one has to wait for a running turn."""
        if self._behind_prompt is not None and len(self._behind_prompt) < 1000:
            self._behind_prompt.append((method, params))
        elif agent := self.lead.agent:
            agent.link.notify(method, params | {"sessionId": agent.session_id})

    def _prompted(self) -> None:
        waiting = self._behind_prompt or []
        self._behind_prompt = None
        for method, params in waiting:
            self.notify_lead(method, params)

    def _hold(self) -> None:
        self._holds.append(self.front.hold())

    async def running_lead(self) -> Agent:
        async def revive() -> Agent:
            with self.interruptible():
                return await self.lead.ready()

        agent = self.lead.agent
        if agent and agent.alive:
            return agent
        revived: Agent = await self.in_turn(revive)
        return revived

    async def _wake(self) -> None:
        self._interrupted = False
        try:
            await self.converse(None, {})
        except Interrupted:
            pass
        except (SidecarError, RpcError) as error:
            self.front.warn(f"A child's result waits for your next message: {one_line(str(error), 400)}")
        except Exception:
            log.survived("the lead could not be woken")
        self.take_holds()()

    async def converse(self, said: Prompted | None, extra: Json) -> Json:
        """One turn as the editor sees it, across fallback engines. With nothing `said`, it only delivers results."""
        if said:
            self.pool.new_epoch()
        self._resting = True
        self.touch(said.text if said else "")
        try:
            return await self._with_failover(said, extra)
        finally:
            self.pool.mailbox(LEAD).end_round(delivered=False)
            if self._interrupted:  # a command that the user has typed since the cancel is not part of this turn
                children = self.pool.in_foreground()
                await self.pool.stop(child for child in children if child.stopping or not child.progress.by_user)
            await self.pool.ledger.flush()  # a turn is durable before it is answered

    async def _with_failover(self, said: Prompted | None, extra: Json) -> Json:
        async def leg(engine: str, shunned: bool) -> tuple[_Leg, str | None]:
            nonlocal said
            try:
                with self.interruptible():
                    if engine == self.lead.engine:
                        agent = await self.lead.ready()
                    else:
                        agent = await self.lead.hand_over(engine)
                    prompt = await self._opening(agent, said)
            except (AcpUnavailable, RpcError) as error:
                return _Leg(f"{engine} cannot start, so", error), class_of_start(error)
            outcome = await agent.turn(prompt, self._follow_up, extra, moments=Moments(self._prompted, self._hold))
            if outcome.error_class in _OF_ONE_ANSWER:
                self.pool.mailbox(LEAD).hush_offered()
            self.pool.mailbox(LEAD).end_round(delivered=False)
            if self._only_a_command:
                self.lead.stay_behind()
            elif outcome.stop_reason not in ("engine_error", "crashed"):
                self.lead.caught_up()
            if not agent.alive:
                await self.lead.close()
            said = said and said.repeated()
            error_class = "cancelled" if self._interrupted else outcome.error_class
            return _Leg(label(outcome.error or "", 300), (agent, outcome)), error_class

        async def switch(engine: str, failed: _Leg) -> None:
            self.take_holds()()
            self.say(f"{failed.fault} {engine} carries on.")

        _, result = await with_failover(self.pool.config, self.pool.breakers, self.lead.engine, leg, switch)
        if not isinstance(result, Exception):
            if self._interrupted:
                return result[0].latest_turn.reply | WAS_CANCELLED
            return self._answer(*result)
        if said and not said.again:  # nothing that the user wrote is lost, and `/lead` can take it up
            self.lead.record.append(said)
            self.lead.record.append(TurnEnded(status="error", stop_reason="engine_error", error=str(result)))
        self._offer_handover()
        raise result

    async def _opening(self, agent: Agent, said: Prompted | None) -> Prompt:
        context = await self.lead.background.before(said)
        named = _COMMAND.match(said.text) if said and context else None
        self._only_a_command = bool(named and (agent.commands is None or named[1] in agent.commands))
        # The lead's own command works only as the whole prompt. The background then waits for the next one.
        if said and said.text.startswith("/") and (self._only_a_command or not context):
            self.pool.mailbox(LEAD).open_round()
            self._notes_sent = 0
            return [said]
        notes = [note("\n".join(self._notes))] if self._notes else []
        self._notes_sent = len(self._notes)
        results = await self.pool.mailbox(LEAD).deliveries()
        prompt = [*context, *notes, *results]
        if said:
            prompt.append(_fitted(agent, said))
        return prompt

    async def _follow_up(self) -> Prompt:
        """The turn stays open for foreground children, and results come between its rounds."""
        pool = self.pool
        pool.mailbox(LEAD).end_round(delivered=True, agent=self.lead.agent)
        if self._notes_sent:
            self._notes[: self._notes_sent] = []
            self._notes_sent = 0
            self.touch("")
        if not self._only_a_command:
            self.lead.caught_up()
        while not self._requests and not pool.mailbox(LEAD).wakes and self._awaits_children():
            await pool.changed()
        if pool.mailbox(LEAD).wakes and not self._requests:
            self._only_a_command = False
            return [*await self.lead.background.before(None), *await pool.mailbox(LEAD).deliveries()]
        self._hold()
        return ()

    def _awaits_children(self) -> bool:
        due = self.pool.mailbox(LEAD).expected
        return any(not (child.progress.by_user or child.progress.background) for child in due)

    def _answer(self, agent: Agent, outcome: AcpOutcome) -> Json:
        """As the lead gave it, unless it was we who ended the turn."""
        turn = agent.latest_turn
        self._resting = outcome.status != "completed" and outcome.error_class not in _OF_ONE_ANSWER
        for remark in outcome.notes:
            self.front.warn(remark)
        tools = agent.spec.tools
        hint = agent.spec.engine.tools.hint
        if tools and hint and not (self._checked_tools or tools.connected() or outcome.error):
            self.front.warn(f"The lead cannot delegate by itself here, though /delegate works. {hint}")
        self._checked_tools = True
        needs_login = turn.rpc_error and turn.rpc_error.code == LOGIN_NEEDED
        if outcome.error_class in ENGINE_FAULTS - {"engine"} and not needs_login:
            self._offer_handover()
        if outcome.stop_reason in ("no_progress", "denied", "policy_violation") and outcome.error:
            self.say(label(outcome.error, 600))
            return turn.reply | ENDED
        if turn.rpc_error:
            if needs_login:
                raise RpcError(LOGIN_NEEDED, outcome.error or "", turn.rpc_error.data)
            raise turn.rpc_error
        if outcome.error_class in ("crash", "limit"):
            raise SidecarError(f"{outcome.error} Your next message starts it again.")
        return ENDED | turn.reply

    def _offer_handover(self) -> None:
        self.say(f"{self.lead.engine} could not answer. To carry on with another agent, type `/lead ENGINE`.")


def _fitted(agent: Agent, said: Prompted) -> Prompted:
    """After a handover, the editor may still send what only the first lead could take."""

    def fitted(block: Json) -> Json:
        if agent.record.row.source and not handshake.takes(agent.link, block):
            return {"type": "text", "text": block_text(block)}
        return block

    return said.model_copy(update={"blocks": [fitted(block) for block in said.blocks]})
