"""The combined transcript as messages, and the prefix of it that a fork starts from. Pure."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from sidecar.events import Message
from sidecar.history.entries import (
    CallFinished,
    CallStarted,
    Delegated,
    Entry,
    Prompted,
    Prose,
    TurnEnded,
    call_step,
    delegation_step,
    opens_epoch,
)


@dataclass
class _Round:
    """What the agent said and called in one go, with the results so far."""

    text: list[str] = field(default_factory=list)
    calls: list[str] = field(default_factory=list)
    waiting: dict[str, str] = field(default_factory=dict)
    """For the agent's id of each open call, its id in `calls`. They differ when the agent uses an id again."""
    results: list[Message] = field(default_factory=list)
    afterwards: list[Message] = field(default_factory=list)
    """What arrived while its calls were open."""
    seq: int = 0

    def begin(self, call_id: str, seq: int) -> None:
        if call_id not in self.waiting:
            if call_id in self.calls:
                self.waiting[call_id] = f"{call_id}-{seq}"
            else:
                self.waiting[call_id] = call_id
            self.calls.append(self.waiting[call_id])

    def messages(self) -> list[Message]:
        said = Message("assistant", "".join(self.text).strip(), tuple(self.calls), seq=self.seq)
        if said.text or self.calls:
            return [said, *self.results, *self.afterwards]
        return self.afterwards


def messages_of(entries: Iterable[tuple[int, float, Entry]]) -> list[Message]:
    """Thoughts and hints are left out, and so are deliveries: each child's outcome has its own place."""
    done: list[Message] = []
    current = _Round()
    for seq, _, entry in entries:
        said = isinstance(entry, CallStarted) or (isinstance(entry, Prose) and not entry.thought)
        others = _standalone(seq, entry)
        if not current.waiting and (others or isinstance(entry, TurnEnded) or (said and current.calls)):
            done += current.messages()
            current = _Round()
        if others:
            if current.waiting:
                current.afterwards.extend(others)
            else:
                done.extend(others)
        elif isinstance(entry, CallFinished) and entry.call_id in current.waiting:
            step = call_step(entry)
            call_id = current.waiting.pop(entry.call_id)
            current.results.append(Message("tool", step.output or "", tool_call_id=call_id, step=step, seq=seq))
        elif said:
            current.seq = seq
            if isinstance(entry, Prose):
                current.text.append(entry.text if entry.continues else f"\n\n{entry.text}")
            elif isinstance(entry, CallStarted):
                current.begin(entry.call_id, seq)
    return done + current.messages()


def _standalone(seq: int, entry: Entry) -> list[Message]:
    if isinstance(entry, Prompted) and entry.origin in ("user", "seed") and not entry.again:
        return [Message("user", entry.text, synthetic=entry.origin == "seed", seq=seq)]
    if isinstance(entry, Delegated):
        call_id = f"child-{entry.outcome.child_id}-{seq}"
        step = delegation_step(entry)
        return [
            Message("assistant", tool_calls=(call_id,), seq=seq),
            Message("tool", step.output or "", tool_call_id=call_id, step=step, seq=seq),
        ]
    return []


def completed_turn_prefix(messages: Sequence[Message], max_turns: int | None = None) -> list[Message]:
    """The longest prefix that ends with an assistant message whose tool calls are all answered, with those results.

    The round in flight and a trailing user message are dropped, and it stops at the first round that is only partly
    answered. `max_turns` keeps the last N real user messages and what follows them; 0 gives `[]`.
    """
    if max_turns is not None and max_turns < 0:
        raise ValueError("max_turns must be 0 or more")
    end = 0
    unanswered: set[str | None] = set()
    for index, message in enumerate(messages, 1):
        if message.role == "tool":
            if message.tool_call_id not in unanswered:
                break
            unanswered.remove(message.tool_call_id)
        elif unanswered:
            break
        elif message.role == "assistant":
            unanswered = set(message.tool_calls)
        if message.role != "user" and not unanswered:
            end = index
    prefix = list(messages[:end])
    if max_turns is None:
        return prefix
    if max_turns == 0:
        return []
    starts = [index for index, message in enumerate(prefix) if message.role == "user" and not message.synthetic]
    if len(starts) >= max_turns:
        return prefix[starts[-max_turns] :]
    return prefix


def after_prefix(entries: Iterable[tuple[int, float, Entry]]) -> list[Prompted]:
    """What the agent was told after its last completed round, as text to be said again."""
    messages = messages_of(entries)
    return [
        Prompted.of("seed" if each.synthetic else "user", each.text).repeated()
        for each in messages[len(completed_turn_prefix(messages)) :]
        if each.role == "user"
    ]


def unanswered_messages(entries: Sequence[Entry]) -> list[Prompted]:
    """The user's latest messages, oldest first, after which every turn has failed."""
    found = []
    failed = False
    for entry in reversed(entries):
        if isinstance(entry, TurnEnded):
            if not (failed := entry.status == "error"):
                break
        elif isinstance(entry, Prompted) and opens_epoch(entry) and not entry.again:
            if not failed:
                break
            found.append(entry)
    return found[::-1]
