"""Wording a question for the user. The sentence is ours; all that the agent supplied is shown as data."""

import difflib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass

from sidecar.agents.spec import AgentSpec
from sidecar.agents.stream.calls import Call
from sidecar.base.jsonio import Json, as_text, encode
from sidecar.base.text import clip, one_line, printable
from sidecar.environments.errors import OffLimits, TooLarge
from sidecar.events import LEAD, Ask, Edit, ToolKind
from sidecar.permissions.commands import command_line
from sidecar.permissions.judge import Action

_SHOWN_CHARS = 20_000
_MAX_CHOICES = 20
_EDITED = 4_000_000
_WISHES: dict[ToolKind, str] = {
    "read": "read files",
    "edit": "edit files",
    "delete": "delete files",
    "move": "move files",
    "search": "search",
    "execute": "run a command",
    "think": "update its plan",
    "fetch": "reach the network",
    "switch_mode": "switch its mode",
    "other": "use another tool",
}


def who(child_id: str, engine: str) -> str:
    if child_id == LEAD:
        return f"The lead ({engine})"
    return f"Child {child_id} ({engine})"


@dataclass
class Choices:
    """A request with several `allow_once` options is a question, and they are its answers."""

    options: list[Json]
    picked: str | None = None

    def asks(self, ask: Ask) -> Iterator[Ask]:
        """One for each answer, with all in view. `picked` is the one that is being offered."""
        names = [one_line(as_text(option.get("name")) or option["optionId"], 300) for option in self.options]
        listed = "\n".join(f"{number}. {name}" for number, name in enumerate(names, 1))
        for number, option in enumerate(self.options[:_MAX_CHOICES], 1):
            self.picked = option["optionId"]
            question = f"{who(ask.child_id, ask.engine)} offers {len(names)} choices. Take number {number}"
            detail = "\n".join(filter(None, [ask.detail, _shown(listed)]))
            yield ask.model_copy(
                update={"question": f"{question} ({ask.tool_kind})", "detail": detail, "repeatable": False}
            )


async def ask_about(spec: AgentSpec, kind: ToolKind, action: Action, call: Call | None) -> Ask:
    command = command_line(action.raw_input)
    diffs = call.diffs if call else await _written(spec, action)
    detail = None
    if call and (target := call.mcp_target()):
        detail = f"MCP tool {target[1]} of {target[0]}\n{_arguments(action)}"
        command = None
    elif not (command or diffs):
        detail = _arguments(action) or (call.title if call else None)  # some engines say nothing but a title
    edits = []
    if sum(len(text) for diff in diffs for text in diff.values()) < _EDITED:
        edits = [_edit(diff) for diff in diffs]
    return Ask(
        child_id=spec.child_id,
        engine=spec.engine_name,
        tool_kind=kind,
        question=f"{who(spec.child_id, spec.engine_name)} wants to {_WISHES[kind]} ({kind})",
        paths=[printable(path) for path in action.paths[:50]],
        command=command and printable(command),  # never cut: its danger may be anywhere
        diff=_shown("".join(map(unified, diffs[:20]))),
        detail=_shown(detail),
        edits=edits,
        repeatable=True,
    )


async def _written(spec: AgentSpec, action: Action) -> list[Json]:
    """A write through the bridge comes with no diff."""
    if action.new_text is None:
        return []
    path = action.paths[0]
    old = ""
    with suppress(OSError, OffLimits, TooLarge):
        old = await spec.environment.read_text(spec.fence.resolve(path))
    return [{"path": path, "oldText": old, "newText": action.new_text}]


def _edit(diff: Json) -> Edit:
    return Edit(path=printable(diff["path"]), old=printable(diff["oldText"]) or None, new=printable(diff["newText"]))


def _arguments(action: Action) -> str:
    if not action.raw_input:
        return ""
    return encode(action.raw_input).decode()


def _shown(text: str | None) -> str | None:
    return printable(clip(text, _SHOWN_CHARS)) if text else None


def unified(diff: Json) -> str:
    old, new = (diff[side].splitlines() for side in ("oldText", "newText"))
    if len(old) + len(new) > 20_000:
        return f"{diff['path']}: {len(old)} lines become {len(new)}; too large to compare\n"
    return "\n".join(difflib.unified_diff(old, new, diff["path"], diff["path"], lineterm="")) + "\n"
