"""The frames that the sidecar authors as an agent.

Chunks and tool calls are plain dicts, since a replay sends tens of thousands. The rest are built from the SDK's models,
against which the tests check all of them.
"""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from sidecar.base.jsonio import Json
from sidecar.base.text import printable
from sidecar.events import Edit, ToolKind
from sidecar.history.rows import new_id
from sidecar.session.markdown import title_text
from sidecar.wire import sdk

ToolStatus = Literal["pending", "in_progress", "completed", "failed"]
ALLOW = "allow"
ALLOW_FOR_TURN = "allow_for_turn"
REJECT = "reject"


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _content(markdown: str) -> Json:
    return {"type": "content", "content": _text(markdown)}


def _given(fields: Json) -> Json:
    return {name: value for name, value in fields.items() if value is not None}


def chunk(text: str, message_id: str | None = None, *, thought: bool = False) -> Json:
    if thought:
        kind = "agent_thought_chunk"
    else:
        kind = "agent_message_chunk"
    return _given({"sessionUpdate": kind, "content": _text(text), "messageId": message_id})


def own_words(markdown: str) -> Json:
    """Set apart, since not every editor starts a new paragraph for a new message."""
    return chunk(f"\n\n{markdown}\n\n", f"sidecar-{new_id()}")


def user_chunk(block: Json) -> Json:
    """The block is the editor's own, and goes back as it came."""
    return {"sessionUpdate": "user_message_chunk", "content": block}


def notice(text: str) -> Json:
    return sdk.dump(sdk.schema.SessionUpdateNotice(session_update="notice", severity="warning", title=text))


def tool_call(
    call_id: str,
    title: str,
    kind: ToolKind,
    status: ToolStatus,
    markdown: str = "",
    *,
    paths: Iterable[str] = (),
    diffs: Iterable[Json] = (),
    diffs_first: bool = True,
    raw_input: object = None,
) -> Json:
    edits = [
        _given({"type": "diff", "path": each["path"], "oldText": each["oldText"], "newText": each["newText"]})
        for each in diffs
    ]
    words = [_content(markdown)] if markdown else []
    return _given(
        {
            "sessionUpdate": "tool_call",
            "toolCallId": call_id,
            "title": title,
            "kind": kind,
            "status": status,
            "content": [*edits, *words] if diffs_first else [*words, *edits],
            "locations": [{"path": path} for path in paths] or None,
            "rawInput": raw_input,
        }
    )


def diff_of(edit: Edit, folder: Path) -> Json:
    old, new = (text and printable(text) for text in (edit.old, edit.new))
    return {"path": str(folder / edit.path), "oldText": old, "newText": new or ""}


def file_change(title: str, edit: Edit, folder: Path) -> Json:
    return tool_call(
        f"sidecar-diff-{new_id()}", title_text(title, 300), "edit", "completed", diffs=[diff_of(edit, folder)]
    )


def tool_update(call_id: str, status: ToolStatus, title: str | None = None, markdown: str | None = None) -> Json:
    content = None if markdown is None else [_content(markdown)]
    fields = {"toolCallId": call_id, "status": status, "title": title, "content": content}
    return _given({"sessionUpdate": "tool_call_update", **fields})


def permission_request(session_id: str, call: Json, for_turn: str | None) -> Json:
    options = [
        sdk.schema.PermissionOption(option_id=ALLOW, name="Allow", kind="allow_once"),
        sdk.schema.PermissionOption(option_id=REJECT, name="Reject", kind="reject_once"),
    ]
    if for_turn:
        options.insert(1, sdk.schema.PermissionOption(option_id=ALLOW_FOR_TURN, name=for_turn, kind="allow_always"))
    meta = sdk.schema.ToolCallUpdate.model_validate(call)
    return sdk.dump(sdk.schema.RequestPermissionRequest(session_id=session_id, tool_call=meta, options=options))


def choice_request(session_id: str, call: Json, next_name: str | None) -> Json:
    """The options' ids are those of a `Choice`."""
    options = [
        sdk.schema.PermissionOption(option_id="apply", name="Apply", kind="allow_once"),
        sdk.schema.PermissionOption(option_id="leave", name="Leave", kind="reject_once"),
    ]
    if next_name:
        options.insert(1, sdk.schema.PermissionOption(option_id="next", name=f"Next: {next_name}", kind="reject_once"))
    meta = sdk.schema.ToolCallUpdate.model_validate(call)
    return sdk.dump(sdk.schema.RequestPermissionRequest(session_id=session_id, tool_call=meta, options=options))


def command(name: str, hint: str, description: str) -> Json:
    fields = {"name": name, "description": description} | ({"input": {"hint": hint}} if hint else {})
    return sdk.dump(sdk.schema.AvailableCommand.model_validate(fields))


def select(
    option_id: str, name: str, current: str, choices: Iterable[tuple[str, str, str]], category: str | None = None
) -> Json:
    """`choices` holds value, name and description."""
    options = [
        sdk.schema.SessionConfigSelectOption(value=value, name=shown, description=words or None)
        for value, shown, words in choices
    ]
    return sdk.dump(
        sdk.schema.SessionConfigOptionSelect(
            id=option_id, name=name, type="select", current_value=current, options=options, category=category
        )
    )


def subagent(session_id: str, **fields: object) -> Json:
    update = {"sessionUpdate": "subagent_update", "sessionId": session_id, **fields}
    return sdk.dump(sdk.schema.SessionUpdateSubagentUpdate.model_validate(update))


def task_message(sender: str, text: str) -> Json:
    fields = {"sessionUpdate": "session_message", "messageId": new_id(), "senderSessionId": sender}
    return sdk.dump(sdk.schema.SessionUpdateSessionMessage.model_validate(fields | {"content": [_text(text)]}))


def titled(title: str) -> Json:
    return sdk.dump(sdk.schema.SessionInfoUpdate(session_update="session_info_update", title=title))


def session_info(session_id: str, cwd: str, title: str | None, updated: str) -> Json:
    return sdk.dump(sdk.schema.SessionInfo(session_id=session_id, cwd=cwd, title=title, updated_at=updated))
