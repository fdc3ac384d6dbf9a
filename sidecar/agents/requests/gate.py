"""Answering an agent: its permission requests, bridge calls and connections all pass `decide`."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import anyio

from sidecar.agents import frames
from sidecar.agents.requests.asking import Choices, ask_about
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.agents.stream.calls import Call
from sidecar.agents.stream.reader import Item, Ran, UpdateReader
from sidecar.agents.turn import Ending, Turn
from sidecar.base import awake, log
from sidecar.base.jsonio import Json, as_object, as_objects, as_text
from sidecar.base.text import one_line, whole
from sidecar.events import WRITING_KINDS, ChildPermission
from sidecar.history.entries import Decided
from sidecar.history.rows import new_id
from sidecar.permissions.hosts import join_host
from sidecar.permissions.judge import Action, Ruling, judge, known_kind
from sidecar.wire.peer import INVALID_PARAMS, RpcError

_MAX_HOSTS = 1000


class Gate:
    def __init__(
        self,
        spec: AgentSpec,
        host: AgentCallbacks,
        reader: UpdateReader,
        publish: Callable[[list[Item]], None],
        is_blocked: Callable[[str], bool],
        turn: Callable[[], Turn],
    ) -> None:
        self._spec = spec
        self._host = host
        self._reader = reader
        self._publish = publish
        self._is_blocked = is_blocked
        self._turn = turn
        self._paused = False
        self._waits: set[anyio.CancelScope] = set()
        self._hosts: dict[str, bool] = {}
        self._one_host_at_a_time = anyio.Lock()

    @property
    def turn(self) -> Turn:
        """The runner's. The gate only reads it and counts in it."""
        return self._turn()

    @property
    def asking(self) -> bool:
        return bool(self._waits)

    def void(self) -> None:
        """Withdraw the open questions, so that a late yes approves nothing."""
        for scope in self._waits:
            scope.cancel()

    def pause(self) -> None:
        """Between a child's turns nothing is allowed, and what the user said of hosts is forgotten."""
        self._paused = True
        self._hosts.clear()
        self.void()

    def resume(self) -> None:
        self._paused = False

    @contextmanager
    def _waiting_for_user(self) -> Iterator[None]:
        with anyio.CancelScope() as scope, self.turn.clock.paused():
            self._waits.add(scope)
            try:
                yield
            finally:
                self._waits.discard(scope)

    def _judge(self, action: Action) -> Ruling:
        assert self._spec.policy
        if action.tool:
            action = replace(action, tool=_of_server(action.tool, self._spec.servers))
        return judge(action, self._spec.policy, self._spec.fence, sandboxed=self._spec.sandboxed)

    async def decide(
        self, action: Action, call: Call | None = None, *, once: bool = True, choices: Choices | None = None
    ) -> Ruling | None:
        """Allow or reject, asking the user if the policy says so. None when the turn was stopped meanwhile.

        `once` is whether the agent offers a way to allow this call alone.
        """
        turn = self.turn
        if turn.stop or self._paused:
            return None
        if call and self._is_blocked(call.name):
            ruling = Ruling("reject", call.kind, "circuit", "this tool keeps failing and is blocked; use another")
        else:
            ruling = self._judge(action)
        if ruling.decision != "reject" and not once:
            ruling = replace(ruling, decision="reject", reason="it can only be allowed for good, which ends the asking")
        if ruling.decision == "ask" or (choices and ruling.decision == "allow"):  # no policy can pick an answer
            answered = await self._ask(ruling, action, call, choices)
            if answered is None or turn.stop:
                return None
            ruling = answered
        allowed = ruling.decision == "allow"
        if not allowed:
            turn.denied[ruling.kind] += 1
            turn.note_refusal(ruling, action)
        event = ChildPermission(
            child_id=self._spec.child_id,
            tool_kind=ruling.kind,
            decision="allow" if allowed else "reject",
            matched_by=ruling.matched_by,
        )
        self._publish([Decided(event=event), event])
        return ruling

    async def _ask(self, ruling: Ruling, action: Action, call: Call | None, choices: Choices | None) -> Ruling | None:
        turn = self.turn
        kinds = set(action.kinds or ("",))
        if kinds <= turn.granted and not choices:
            return Ruling("allow", ruling.kind, "user")
        if self._host.ask is None:
            if choices:
                needs = "its question needs an answer"
            else:
                needs = f"{ruling.kind} needs a yes"
            turn.lacked_a_yes = True
            return replace(ruling, decision="reject", reason=f"{needs}, and there is nobody to ask")
        yes = False
        with self._waiting_for_user():
            with awake.move_on_after(self._host.ask_s()):
                try:
                    ask = await ask_about(self._spec, ruling.kind, action, call)
                    asks = choices.asks(ask) if choices else [ask]
                    for each in asks:
                        if yes := (answer := await self._host.ask(each)) in (True, "for the turn"):
                            if answer == "for the turn":
                                turn.granted |= kinds
                            break
                except Exception:
                    log.survived("the user could not be asked", child=self._spec.child_id)
                    return replace(ruling, decision="reject", reason="the user could not be asked")
                if yes and (again := self._judge(action)).decision == "reject":  # a link may have moved meanwhile
                    return again
                return Ruling("allow" if yes else "reject", ruling.kind, "user", "the user said no")
            return replace(ruling, decision="reject", reason="the user did not answer in time")
        return None

    async def answer(self, params: Json, check_budgets: Callable[[], None]) -> Any:
        """Answer `session/request_permission`."""
        turn = self.turn
        request = as_object(params.get("toolCall"))
        options = as_objects(params.get("options"))
        if not isinstance(params.get("options"), list):
            raise RpcError(INVALID_PARAMS, "A permission request needs a list of options")
        call, items = self._reader.asked(whole(as_text(request.get("toolCallId"))) or new_id(), request)
        self._publish(items)
        check_budgets()
        allow = _option(options, "allow_once")
        if turn.stop:
            return self._cancelled(turn)
        if allow and call.own_tool and self._spec.tools:
            call.approved = call.action()
            return frames.permission_answer(allow)
        if self._spec.policy is None and self._host.relay and not self._is_blocked(call.name):
            with self._waiting_for_user():
                relay = self._host.relay
                reply = await relay.on_request("session/request_permission", params | {"sessionId": relay.session_id})
                if not turn.stop:
                    return reply
            return self._cancelled(turn)
        action = call.action()
        answers = _of_kind(options, "allow_once")
        choices = Choices(answers) if len(answers) > 1 else None
        ruling = await self.decide(action, call, once=bool(allow), choices=choices)
        if ruling is None:
            return self._cancelled(turn)
        if ruling.decision == "allow":
            call.approved = action
            return frames.permission_answer(choices.picked if choices else allow)
        user_speaks_next = self._spec.is_lead and ruling.matched_by == "user"
        turn.refusal = None if user_speaks_next else ruling.reason
        self._publish(self._reader.refuse(call, ruling.reason))
        return frames.permission_answer(_option(options, "reject_once"))

    def _cancelled(self, turn: Turn) -> Json:
        turn.cut_short = True
        return frames.permission_answer(None)

    def audit(self, ran: Ran) -> Ending | None:
        """Account for a call that was carried out. Returns the reason to stop the agent, if it gives one."""
        call = ran.call
        turn = self.turn
        action = ran.call.action()
        wrote = ran.completed and not WRITING_KINDS.isdisjoint(action.kinds)
        if ran.completed:
            turn.refusals_in_a_row = 0
        if wrote:
            turn.changed_files.update(dict.fromkeys(call.paths or action.paths))
        if self._spec.policy is None or (call.own_tool and self._spec.tools) or self._was_allowed(call, action):
            return None
        turn.unasked[call.kind] += 1
        if not wrote:
            return None
        where = one_line(", ".join(action.paths), 300) or "files"
        error = (
            f"{self._spec.engine_name} changed {where} without approval, so it was stopped. Check the project's state."
        )
        return Ending("policy_violation", error, "policy_violation")

    def _was_allowed(self, call: Call, action: Action) -> bool:
        """By the policy, or by an approval that the call has not outgrown since."""
        if not call.refusal and self._judge(action).decision == "allow":
            return True
        if call.approved is None and not call.bridged:
            return False
        granted = call.bridged.union(call.approved.kinds if call.approved else ())
        if added := tuple(kind for kind in action.kinds if kind not in granted and known_kind(kind) != "other"):
            decision = self._judge(Action(added, raw_input=action.raw_input)).decision
            if decision == "reject" or (decision == "ask" and granted):  # a yes to a call with no kind covers any
                return False
        writes = not WRITING_KINDS.isdisjoint(action.kinds)
        return not (writes and any(self._spec.fence.objection(path, write=True) for path in action.paths))

    async def may_reach(self, host: str, port: int) -> bool:
        """Decide a connection to an unlisted host as a fetch, once for each host."""
        name = join_host(host, port)
        async with self._one_host_at_a_time:
            if name not in self._hosts and len(self._hosts) < _MAX_HOSTS:
                ruling = await self.decide(Action(("fetch",), raw_input={"host": name}))
                if ruling:
                    self._hosts[name] = ruling.decision == "allow"
        return self._hosts.get(name, False)


def _of_kind(options: list[Json], kind: str) -> list[Json]:
    return [option for option in options if option.get("kind") == kind and as_text(option.get("optionId"))]


def _of_server(tool: str, servers: list[Json]) -> str:
    """Some engines join server and tool with an underscore, which a server's own name may have too."""
    joined = tool.replace("/", "_", 1)
    shortest = tool.index("/")
    names = [name for each in servers if joined.startswith(f"{(name := as_text(each.get('name')))}_")]
    name = max(names, key=len, default="")
    if len(name) > shortest:
        return f"{name}/{joined[len(name) + 1 :]}"
    return tool


def _option(options: list[Json], kind: str) -> str | None:
    """Among several refusals, an id like `cancel` or `abort` ends the whole turn, so it comes last."""
    ids = [option["optionId"] for option in _of_kind(options, kind)]
    return min(ids, key=lambda name: any(word in name.lower() for word in ("cancel", "abort")), default=None)
