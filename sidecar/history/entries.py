"""The entries of a record. They are stored as JSON, so a field may be added but never renamed."""

import re
from typing import Annotated, Any, Literal, get_args

from pydantic import Field

from sidecar.base.jsonio import Json, as_text, dig
from sidecar.events import (
    AcpOutcome,
    CallStatus,
    ChildCheck,
    ChildGuard,
    ChildPermission,
    Status,
    Step,
    ToolKind,
    Usage,
    Value,
)

Origin = Literal["user", "command", "hint", "delivery", "seed"]
_STILL_RUNNING = re.compile(r'"status": ?"running"|"running": ?\[\s*"')


class Prompted(Value):
    """A message to the agent. A child's `user` is whoever gave it the task; a `command` never reaches the agent."""

    type: Literal["prompt"] = "prompt"
    origin: Origin
    blocks: list[Json]
    again: bool = False
    """Said before, to an engine that failed."""

    @classmethod
    def of(cls, origin: Origin, text: str) -> "Prompted":
        return cls(origin=origin, blocks=[{"type": "text", "text": text}])

    def repeated(self) -> "Prompted":
        return self.model_copy(update={"again": True})

    @property
    def text(self) -> str:
        return "\n".join(map(block_text, self.blocks))


class Prose(Value):
    """Streamed chunks, joined. `continues` when the entry before was cut only for its length."""

    type: Literal["prose"] = "prose"
    text: str
    thought: bool = False
    message_id: str | None = None
    continues: bool = False
    subagent: str | None = None


class CallStarted(Value):
    type: Literal["call"] = "call"
    call_id: str
    tool_kind: ToolKind
    subagent: str | None = None
    reply: int | None = None
    """The number of the model's reply that issued it, where the engine lets us tell."""


class CallFinished(Value):
    type: Literal["result"] = "result"
    call_id: str
    tool_kind: ToolKind
    status: CallStatus
    name: str = ""
    title: str = ""
    input: Any = None
    output: str | None = None
    paths: list[str] = Field(default_factory=list)
    diffs: list[Json] = Field(default_factory=list)
    own_tool: str | None = None
    """The sidecar's MCP tool that was called."""
    exit_code: int | None = None
    subagent: str | None = None
    """Which of the agent's own sub-agents made it."""


class Delegated(Value):
    """A child's turn, in its place in the parent's record."""

    type: Literal["child"] = "child"
    task: str
    outcome: AcpOutcome


class Decided(Value):
    type: Literal["event"] = "event"
    event: Annotated[ChildPermission | ChildGuard | ChildCheck, Field(discriminator="kind")]


class Shown(Value):
    """Another update that belongs in a replay: a plan, an image, the sidecar's own words."""

    type: Literal["update"] = "update"
    update: Json


class TurnEnded(Value):
    type: Literal["end"] = "end"
    status: Status
    stop_reason: str | None = None
    error: str | None = None
    usage: Usage | None = None


Entry = Prompted | Prose | CallStarted | CallFinished | Delegated | Decided | Shown | TurnEnded
ENTRY_TYPES: dict[str, type[Entry]] = {kind.model_fields["type"].default: kind for kind in get_args(Entry)}


def block_text(block: Json) -> str:
    """A content block as text; what has none is named."""
    if block.get("type") == "text":
        return as_text(block.get("text"))
    uri = as_text(block.get("uri") or dig(block, "resource.uri"))
    return f"[{block.get('type')} {uri}".rstrip() + f"]\n{as_text(dig(block, 'resource.text'))}".rstrip()


def opens_epoch(entry: Entry) -> bool:
    return isinstance(entry, Prompted) and entry.origin == "user"


def call_step(call: CallFinished) -> Step:
    """Where an engine reports no arguments, title, locations and diff stand in."""
    arguments = call.input or {"title": call.title, "paths": call.paths, "diffs": call.diffs}
    return Step(
        call.name or call.tool_kind, call.tool_kind, arguments, call.status, call.output, subagent=call.subagent
    )


def delegation_step(entry: Delegated) -> Step:
    outcome = entry.outcome
    status: CallStatus = "completed" if outcome.status == "completed" else "failed"
    output = "\n".join(filter(None, (outcome.error, outcome.answer, " ".join(outcome.changed_files))))
    return Step("delegate", "other", {"engine": outcome.engine, "task": entry.task}, status, output)


def step_of(entry: Entry) -> Step | None:
    """What the circuit reads, live and from the ledger alike."""
    match entry:
        case Prose():
            return Step(text=entry.text, thought=entry.thought, subagent=entry.subagent)
        case Delegated():
            return delegation_step(entry)
        case CallFinished():
            if _stands_for_a_child(entry):
                return None
            return call_step(entry)
    return None


def _stands_for_a_child(call: CallFinished) -> bool:
    """A delegation counts once, by its outcome. Waiting is no loop: the child has a circuit and limits of its own."""
    if call.own_tool is None or call.status != "completed":
        return False
    output = call.output or ""
    return (call.own_tool in ("delegate", "send") and '"childId"' in output) or bool(_STILL_RUNNING.search(output))
