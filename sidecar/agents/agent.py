"""One agent, lead or child: a session on a link, with its reader, gate, bridge and monitor wired together."""

import math
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any

import anyio
from anyio.abc import TaskGroup

from sidecar.agents import frames
from sidecar.agents.budget import Budget
from sidecar.agents.connection import handshake
from sidecar.agents.connection.link import Link
from sidecar.agents.connection.tuning import tune
from sidecar.agents.monitor import CircuitMonitor
from sidecar.agents.questions import elicited_question
from sidecar.agents.requests.bridge import Bridge, offered_parts
from sidecar.agents.requests.gate import Gate
from sidecar.agents.runner import AgentRunner, FollowUp, Moments, Prompt, note
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.agents.stream.reader import Item, Ran, UpdateReader
from sidecar.agents.turn import Ending, Turn
from sidecar.base import awake
from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, dig
from sidecar.base.text import one_line
from sidecar.events import AcpOutcome, ChildMessage, Usage
from sidecar.history.entries import CallFinished, CallStarted, Decided, Entry, Prompted, opens_epoch
from sidecar.history.record import Record
from sidecar.sandbox import Egress
from sidecar.sandbox.services import Connections
from sidecar.wire import sdk
from sidecar.wire.peer import RpcError, no_such_method

_STATE_UPDATES = (
    "available_commands_update",
    "current_mode_update",
    "config_option_update",
    "session_info_update",
    "usage_update",
)
_NAMING_SESSIONS = frozenset({"sessionId", "senderSessionId", "recipientSessionId"})
_REPLAY_QUIET_S = 0.2
_TOLD_LATE_S = 1
"""A command may be running for so long before we hear of its call."""


class Agent:
    opened: handshake.Opened

    def __init__(
        self, spec: AgentSpec, host: AgentCallbacks, record: Record, tasks: TaskGroup, link: Link | None = None
    ) -> None:
        """`tasks` owns its process and its commands. Without a running `link` to share, `start` starts one."""
        self.spec = spec
        self.record = record
        self.session_id = ""
        self._host = host
        self._reader = UpdateReader(spec.child_id, spec.engine.dialect, is_lead=spec.is_lead)
        self._monitor = CircuitMonitor(
            spec,
            lambda event: self.publish([Decided(event=event), event]),
            lambda: tasks.start_soon(self._hint),
            self.stop,
            self._steerable,
        )
        self._runner = AgentRunner(self, self._reader, host.on_stop)
        self._gate = Gate(spec, host, self._reader, self.publish, self._monitor.blocks, lambda: self._runner.turn)
        self._bridge = Bridge(spec, host, self._gate, self._reader, tasks, self._runner.past_limit)
        self.egress = Egress(
            self._gate.may_reach,
            self.remark,
            lambda: self._reader.calls_begun > 0,
            self._runner.provider_unreachable,
            Connections(),
        )
        self.link = link or Link(spec, self.egress)
        self.link.users += 1
        self._tasks = tasks
        self._link_unstarted = link is None
        self._closed = False
        self._paused = False
        self.holds_history = False
        """Its session has the earlier turns of its record."""
        self._ready_at = 0.0
        self._commands_from = math.inf
        self._replayed: int | None = None  # counts a reloaded session's replay, which is no news

    @property
    def alive(self) -> bool:
        return self.link.alive and not (self._runner.abandoned or self._closed)

    @property
    def has_system_prompt(self) -> bool:
        """Whether its engine has taken that of its spec."""
        return handshake.takes_system_prompt(self.link, self.spec)

    @property
    def latest_turn(self) -> Turn:
        return self._runner.turn

    @property
    def commands(self) -> set[str] | None:
        """Its own slash commands, once it has named them."""
        return self._reader.commands

    @property
    def asking(self) -> bool:
        return self._gate.asking

    @property
    def usage_so_far(self) -> Usage | None:
        return self._runner.turn.usage(self._reader.cost_usd, partial=False)

    @property
    def answer_so_far(self) -> str:
        return self._reader.prose.answer()

    @property
    def last_words(self) -> str:
        return self._reader.prose.last_words()

    def subject_of(self, call_id: str) -> str:
        """The command or path of an open call or the one just ended, for people to see. It is the agent's text."""
        calls = (self._reader.open_calls.get(call_id), self._reader.last_ended, *self._reader.open_calls.values())
        if (call := next((each for each in calls if each and each.id == call_id), None)) is None:
            return ""
        path = self._runner.relative(next(iter(call.paths), ""))
        return one_line(call.own_tool or call.command or call.sought or (path.strip(".") and path), 200)

    def glimpse(self) -> tuple[str, str]:
        """For people to see: its newest open call and that one's output so far; else its latest words, or output."""
        if call := next(reversed(self._reader.open_calls.values()), None):
            subject = self.subject_of(call.id)
            if call.command:
                doing = subject
            else:
                doing = f"{call.kind} {subject or call.title}"
            return doing, self._bridge.running_output() or call.output() or ""
        said = self._reader.prose.open_block()
        ended = self._reader.last_ended
        if said:
            return "", said.text
        return "", self._bridge.running_output() or (ended and ended.output()) or ""

    def remark(self, text: str) -> None:
        """Add to the notes of the turn's outcome."""
        if len(self._runner.remarks) < 10:
            self._runner.remarks[text] = None

    async def start(self, *, earlier: str | None = None, fork: bool = False, hello: Json | None = None) -> None:
        """Shake hands, or raise AcpUnavailable. The caller closes the agent either way.

        `earlier` is the engine's id of a session to reload or fork. `hello` is the editor's `initialize`.
        """
        if self._link_unstarted:
            self._link_unstarted = False
            self._tasks.start_soon(self.link.run)
        await self._monitor.resume(self.record)
        await self.link.ready.wait()
        await sdk.load()
        self._replayed = 0 if earlier else None
        async with handshake.explained(self.link):
            await handshake.greet(self.link, self._greeting(hello))
            self._bridge.process = self.link.process
            self.opened = await handshake.open_session(self.link, self.spec, self._attach, earlier, fork=fork)
            await tune(self.link, self.spec, self.opened, self.remark)
            replaying = self.opened.reloaded and (fork or not handshake.offers(self.link, "sessionCapabilities.resume"))
            while replaying:  # an engine may go on replaying after it has answered
                self._replayed = 0
                await anyio.sleep(_REPLAY_QUIET_S)
                replaying = bool(self._replayed)
        self._replayed = None
        self.holds_history = self.opened.reloaded
        if self.opened.reloaded:
            await self._runner.count_on()
        self._ready_at = time.monotonic()
        self.record.on_entry = self._monitor.on_entry
        self.record.streaming = self._reader.prose.open_block
        self.record.row.model = self.spec.model or handshake.model_of(self.opened.reply)
        self.record.row.native_id = self.session_id if self.opened.reloaded else None
        self.record.save()

    def _greeting(self, hello: Json | None) -> Json:
        if hello and self.spec.policy is None:
            return hello
        ours = frames.initialize(offered_parts(self.spec, self._host), takes_questions=bool(self._host.on_question))
        editors = dict(dig(hello, "clientCapabilities") or {})
        editors.pop("subagents", None)  # their requests would pass the policy by
        return ours | {"clientCapabilities": editors | ours["clientCapabilities"]}

    def _attach(self, session_id: str) -> None:
        self.session_id = session_id
        self.link.detach(self)
        self.link.attach(session_id, self)

    async def pause(self) -> bool:
        """Stop its process tree after a turn, until `resume` or `close`. Returns whether that was done.

        It is not if a command has left something running, which must end with the turn.
        """
        self._gate.pause()
        if self.alive and not (self._runner.turn.serving or (self.spec.tools and self.spec.tools.busy())):
            self._paused = await self.link.pause(max(self._commands_from, self._ready_at))
        return self._paused

    async def resume(self) -> bool:
        """Whether it runs again, and is ready for a turn."""
        if not await self.link.resume():
            return False
        self._paused = False
        self.holds_history = True
        self._ready_at = time.monotonic()
        self._commands_from = math.inf
        self._gate.resume()
        return True

    async def close(self) -> None:
        """End its commands, its session and, unless others use it, its process tree. Cannot be cancelled."""
        if self._closed:
            return
        self._closed = True
        self._gate.void()
        with anyio.CancelScope(shield=True):
            await self._bridge.release_all()
            can_answer = self.session_id and self.link.alive and not self._paused
            if can_answer and handshake.offers(self.link, "sessionCapabilities.close"):
                with awake.move_on_after(0.5 if self._runner.abandoned else 2), suppress(RpcError, SidecarError):
                    await self.request("session/close", {})
            self.link.detach(self)
            await self._bridge.release_all()  # a lead may have started another meanwhile
            self.publish(self._reader.end_round())
            self.record.on_entry = None
            self.link.users -= 1
            if self._runner.abandoned:
                self.link.shared = False
            if not (self.link.users or self.link.shared or self._link_unstarted):
                self.link.stop()
                await self.link.closed.wait()

    async def request(self, method: str, params: Json) -> Any:
        return await self.link.request(method, params | {"sessionId": self.session_id})

    async def turn(
        self,
        prompt: Prompt,
        follow_up: FollowUp,
        params: Json | None = None,
        budget: Budget | None = None,
        moments: Moments | None = None,
    ) -> AcpOutcome:
        """Prompt the agent, round after round, until `follow_up` has no more. `params` are the editor's own."""
        if not any(map(opens_epoch, prompt)):
            await self._monitor.catch_up(self.record)
        outcome = await self._runner.run(prompt, follow_up, params or {}, budget or Budget(), moments or Moments())
        await self._bridge.release_all()
        return outcome

    def stop(self, ending: Ending, params: Json | None = None) -> None:
        """Ask for the turn to end. `turn` returns when the agent has answered, or its grace is over."""
        self._runner.stop(ending, params)

    async def steer(self, message: Prompted) -> bool:
        """Put a message into the running round, if the engine can take one in a way that never starts a turn."""
        if self._steerable():
            with awake.move_on_after(10), suppress(RpcError, SidecarError):
                params = {"prompt": message.blocks, "_meta": {"steering": {"idleBehavior": "promptRequired"}}}
                if dig(await self.request("_session/steering", params), "outcome") == "injected":
                    self.record.append(message)
                    return True
        return False

    def _steerable(self) -> bool:
        turn = self._runner.turn
        return dig(self.link.greeting, "_meta.steering.supported") is True and turn.prompting and not turn.stop

    async def watch_files(self, look: Callable[[], Awaitable[str]], is_alone: bool) -> None:
        """Until cancelled. `look` names the state of its work, and `is_alone` says that all changes are its own."""
        await self._monitor.watch_files(look, is_alone)

    def take_hints(self) -> str:
        return self._monitor.take_hints()

    async def _hint(self) -> None:
        if self._steerable() and (hints := self.take_hints()) and not await self.steer(note(hints)):
            self._monitor.put_back(hints)

    def void_questions(self) -> None:
        self._gate.void()

    def on_notification(self, message: Json) -> None:
        params = message["params"]
        relay = self._host.relay
        update = None
        if message["method"] == "session/update":
            update = params.get("update")
        own = params["sessionId"] == self.session_id
        if type(update) is not dict:
            update = None
        elif self._replayed is not None and update.get("sessionUpdate") not in _STATE_UPDATES:
            self._replayed += 1
            return
        if relay:
            if own:
                params["sessionId"] = relay.session_id
            if update and not _NAMING_SESSIONS.isdisjoint(update):
                self._follow_subagents(update, relay.session_id)
            relay.on_notification(message)
            if update and own:
                self._absorb(update)
        elif update and self._runner.turn.running:
            self._runner.turn.clock.heard()
            cost_before = self._reader.cost_usd or 0
            self._absorb(update)
            if (more := (self._reader.cost_usd or 0) - cost_before) > 0:
                self._host.on_cost(self.spec.engine_name, more)
            self._runner.check_budgets()

    def _follow_subagents(self, update: Json, outer_id: str) -> None:
        """The sessions of a lead's own sub-agents keep their ids, and reach the editor through it."""
        for key in _NAMING_SESSIONS:
            if update.get(key) == self.session_id:
                update[key] = outer_id
        announced = None
        if str(update.get("sessionUpdate")).startswith("subagent_"):
            announced = update.get("sessionId")
        if isinstance(announced, str) and self.spec.policy is None and announced not in self.link.sessions:
            self.link.sessions[announced] = self
            self.link.subagents.add(announced)

    def _absorb(self, update: Json) -> None:
        if items := self._reader.feed(update):
            self.publish(items)
        self.record.touch()

    async def on_request(self, method: str, params: Any) -> Any:
        turn = self._runner.turn
        relay = self._host.relay
        turn.serving += 1
        turn.requests += 1
        try:
            if not (relay or turn.running) and method == "session/request_permission":
                return frames.permission_answer(None)  # a child has nothing to do outside its turn
            if method == "session/request_permission" and params["sessionId"] == self.session_id:
                return await self._gate.answer(params, self._runner.check_budgets)
            if method == "elicitation/create" and self._host.on_question:
                if turn.running and params.get("mode", "form") == "form":
                    turn.cut_short = True
                    self._host.on_question(elicited_question(params))
                return {"action": "cancel"}
            if self.spec.policy and method.startswith(("fs/", "terminal/", "session/")):
                if method == "terminal/create":
                    self._note_command()
                return await self._bridge.serve(method, params)
            if relay:
                own = {}
                if params["sessionId"] == self.session_id:
                    own = {"sessionId": relay.session_id}
                return await relay.on_request(method, params | own)
            raise no_such_method(method)
        finally:
            turn.serving -= 1
            turn.clock.heard()

    def _note_command(self) -> None:
        self._commands_from = min(self._commands_from, time.monotonic() - _TOLD_LATE_S)

    def publish(self, items: list[Item]) -> None:
        for item in items:
            if type(item) is ChildMessage:  # the common one first: checks against pydantic classes are slow to fail
                self._host.emit(item)
            elif isinstance(item, Ran):
                if violation := self._gate.audit(item):
                    self.stop(violation)
            elif isinstance(item, Entry):
                self.record.append(item)
                if isinstance(item, CallStarted) and item.tool_kind in ("execute", "other"):
                    self._note_command()
                elif isinstance(item, CallFinished) and item.tool_kind == "execute":
                    has_failed = item.status == "failed"
                    self.link.process.explain_command(item.output or "", has_failed=has_failed, tell=self.remark)
            else:
                self._host.emit(item)
