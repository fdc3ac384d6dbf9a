"""An agent's `session/update` stream in, events and record entries out. No I/O, and no input is an error."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from sidecar.agents.stream.calls import Call, marked, subagent_in
from sidecar.agents.stream.prose import ANSWER_CHARS, ProseStream
from sidecar.agents.stream.receipts import Receipts
from sidecar.base.jsonio import Json, as_object, as_objects, as_text
from sidecar.base.text import ends_in_half_a_character, whole
from sidecar.config.engine import Dialect
from sidecar.events import CallStatus, ChildEvent, ChildMessage, ChildReasoning, ChildTool, ChildToolDone
from sidecar.history.entries import CallStarted, Entry, Shown

MAX_OPEN_CALLS = 256
_REMEMBERED_CALLS = 1024
_REPLAYED = frozenset({"plan", "plan_update", "plan_removed", "compaction_update", "compaction_summary_chunk"})


@dataclass(frozen=True)
class Ran:
    """The engine says that a call was carried out."""

    call: Call
    completed: bool


Item = ChildEvent | Entry | Ran


class UpdateReader:
    def __init__(self, child_id: str, dialect: Dialect, *, is_lead: bool = False) -> None:
        """A lead's stream goes to the editor as it is, so it makes no events and needs no long answer."""
        self._child_id = child_id
        self._dialect = dialect
        self._events = not is_lead
        self.prose = ProseStream(16_000 if is_lead else ANSWER_CHARS)
        self.open_calls: dict[str, Call] = {}
        self.last_ended: Call | None = None
        self.receipts = Receipts()
        self.calls_begun = 0
        self.cost_usd: float | None = None
        self.engine_failed = False
        self.commands: set[str] | None = None
        self.said = 0
        """How many pieces of messages it has sent."""
        self.refused_last = False
        """It has said nothing and begun no call since a refusal."""
        self._ended: dict[str, Call | None] = {}  # a refused call is kept, in case it runs all the same
        self._half_character = ""
        self._replies = 0
        # These two are read for each chunk.
        self._aside_text = dialect.aside_text
        self._error_text = dialect.error_text

    def feed(self, update: Json) -> list[Item]:
        kind = update.get("sessionUpdate")
        if kind == "agent_message_chunk" or kind == "agent_thought_chunk":
            return self._chunk(update, kind == "agent_thought_chunk")
        if kind == "tool_call" or kind == "tool_call_update":
            return self._call_update(update, kind == "tool_call")
        self.engine_failed |= marked(update, self._dialect.errors)
        self._replies += marked(update, self._dialect.replies)
        if kind == "usage_update":
            cost = as_object(update.get("cost"))
            amount = cost.get("amount")
            if cost.get("currency") == "USD" and isinstance(amount, int | float) and 0 <= amount < 1e12:
                self.cost_usd = float(amount)
        elif kind == "available_commands_update":
            self.commands = {as_text(each.get("name")) for each in as_objects(update.get("availableCommands"))}
        elif isinstance(kind, str) and kind in _REPLAYED:
            return [*self.prose.close(), Shown(update=update)]
        return []

    def _chunk(self, update: Json, thought: bool) -> list[Item]:
        content = update.get("content")
        if type(content) is not dict:
            return []
        text = content.get("text")
        has_meta = "_meta" in update
        aside = has_meta and marked(update, self._dialect.asides)
        if self._aside_text and re.fullmatch(self._aside_text, as_text(text)):
            aside = True
        if aside or content.get("type") != "text":
            if not (aside or thought):
                self.said += 1
                self.refused_last = False
            return [*self.prose.close(), Shown(update=update)]
        if type(text) is not str or not text:
            return []
        if not (thought or text.isspace()):
            self.said += 1
            self.refused_last = False
            if self._error_text:
                self.engine_failed = bool(re.fullmatch(self._error_text, text))
        items: list[Item] = []
        if has_meta and marked(update, self._dialect.restarts):
            items += self.prose.interrupt()
        speaker = None
        if has_meta:
            speaker = subagent_in(update, self._dialect)
        items += self.prose.add(text, thought, update.get("messageId"), speaker)
        if self._events:
            text = self._half_character + text
            self._half_character = ""
            if ends_in_half_a_character(text):
                self._half_character = text[-1]
                text = text[:-1]
            if text:
                items.append((ChildReasoning if thought else ChildMessage)(child_id=self._child_id, text=whole(text)))
        return items

    def _call_update(self, update: Json, announces: bool) -> list[Item]:
        call_id = whole(as_text(update.get("toolCallId")))
        status = update.get("status")
        if not call_id:
            return []
        if call_id in self._ended and call_id not in self.open_calls:
            if refused := self._ended[call_id]:
                if status in ("completed", "failed"):
                    self._ended[call_id] = None
                refused.merge(update)
                return [Ran(refused, True)] if status == "completed" else []
            if not announces:
                return []
        if announces and call_id not in self.open_calls:
            asked = (call for call in self.open_calls.values() if not call.announced)
            if copy := self._twin(update, asked):
                self._set_aside(copy.key)
                self.open_calls[call_id] = self.open_calls.pop(copy.key)
                copy.key = call_id
        call, items = self._track(call_id, update)
        call.announced = True
        if status == "completed" or status == "failed":
            items += self._end(call, status, reported=True)
            if status == "completed" or call.exit_code() is not None:
                items.append(Ran(call, status == "completed"))
        return items

    def asked(self, call_id: str, request: Json) -> tuple[Call, list[Item]]:
        """The call that a permission request's `toolCall` is about: by its id, or else by what it would do."""
        unasked = (call for call in self.open_calls.values() if call.asked_as is None)
        copy = None
        if not (call_id in self.open_calls or self._ended.get(call_id)):
            copy = self._twin(request, unasked)
        if copy:
            self._set_aside(call_id)
        call, items = self._track(copy.key if copy else call_id, request)
        call.asked_as = call_id
        return call, items

    def _twin(self, described: Json, calls: Iterable[Call]) -> Call | None:
        if not (candidates := list(calls)):
            return None
        probe = Call("", "", self._dialect)
        probe.merge(described)
        return next(filter(probe.is_like, candidates), None)

    def _track(self, call_id: str, update: Json) -> tuple[Call, list[Item]]:
        """Merge an update into its call, which may begin with it."""
        if call := self.open_calls.get(call_id):
            call.merge(update)
            return call, []
        self.calls_begun += 1
        if call_id in self._ended:
            unique = f"{call_id}#{self.calls_begun}"
        else:
            unique = call_id
        call = self._ended.pop(call_id, None) or Call(unique, call_id, self._dialect)
        # Asking again after a refusal does not shed the kinds and paths given before.
        call.id = unique
        call.refusal = None
        self.refused_last = False
        call.merge(update)
        for other in self.open_calls.values():
            if other.asked_as == call_id and other.is_like(call):  # the request was about this one after all
                call.approved = other.approved
        self.open_calls[call_id] = call
        items: list[Item] = [*self.prose.interrupt(works=not call.is_bookkeeping)]
        items.append(
            CallStarted(call_id=call.id, tool_kind=call.kind, subagent=call.subagent, reply=self._replies or None)
        )
        if self._events:
            items.append(ChildTool(child_id=self._child_id, tool_call_id=call.id, tool_kind=call.kind))
        if len(self.open_calls) > 2 * MAX_OPEN_CALLS:
            items += self._end(next(iter(self.open_calls.values())), "failed", reported=False)
        return call, items

    def refuse(self, call: Call, reason: str) -> list[Item]:
        """A refused call ends at once, since not every engine says that it has."""
        call.refusal = reason
        call.approved = None
        call.bridged = set()
        self.refused_last = True
        if self.open_calls.get(call.key) is not call:
            return []
        return self._end(call, "failed", reported=False)

    def end_round(self) -> list[Item]:
        items: list[Item] = [*self.prose.close()]
        for call in list(self.open_calls.values()):
            items += self._end(call, "failed", reported=False)
        return items

    def _set_aside(self, call_id: str, refused: Call | None = None) -> None:
        """Further updates under this id begin no call."""
        self._ended[call_id] = refused
        if len(self._ended) > _REMEMBERED_CALLS:
            del self._ended[next(iter(self._ended))]

    def _end(self, call: Call, status: CallStatus, *, reported: bool) -> list[Item]:
        self.last_ended = self.open_calls.pop(call.key)
        self._set_aside(call.key, call if call.refusal else None)
        entry = call.finished(status, reported=reported)
        self.receipts.note(entry)
        done = ChildToolDone(
            child_id=self._child_id, tool_call_id=call.id, status=entry.status, exit_code=entry.exit_code
        )
        if self._events:
            return [*self.prose.close(), done, entry]
        return [*self.prose.close(), entry]
