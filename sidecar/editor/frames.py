"""The frames that the sidecar authors as an agent, built from the SDK's models."""

from collections.abc import Iterable
from typing import Literal

from sidecar.base.jsonio import Json
from sidecar.events import ToolKind
from sidecar.history.rows import new_id
from sidecar.wire import sdk

ToolStatus = Literal["pending", "in_progress", "completed", "failed"]
ALLOW, REJECT = "allow", "reject"


def _text(text: str) -> "sdk.schema.TextContentBlock":
    return sdk.schema.TextContentBlock(type="text", text=text)


def _content(markdown: str) -> "sdk.schema.ContentToolCallContent":
    return sdk.schema.ContentToolCallContent(type="content", content=_text(markdown))


def chunk(text: str, message_id: str | None = None, *, thought: bool = False) -> Json:
    if thought:
        return sdk.dump(
            sdk.schema.AgentThoughtChunk(
                session_update="agent_thought_chunk", content=_text(text), message_id=message_id
            )
        )
    return sdk.dump(
        sdk.schema.AgentMessageChunk(session_update="agent_message_chunk", content=_text(text), message_id=message_id)
    )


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
    raw_input: object = None,
) -> Json:
    edits = [
        sdk.schema.FileEditToolCallContent(
            type="diff", path=each["path"], old_text=each["oldText"], new_text=each["newText"]
        )
        for each in diffs
    ]
    return sdk.dump(
        sdk.schema.ToolCallStart(
            session_update="tool_call",
            tool_call_id=call_id,
            title=title,
            kind=kind,
            status=status,
            content=[*edits, *([_content(markdown)] if markdown else [])],
            locations=[sdk.schema.ToolCallLocation(path=path) for path in paths] or None,
            raw_input=raw_input,
        )
    )


def tool_update(call_id: str, status: ToolStatus, title: str | None = None, markdown: str | None = None) -> Json:
    return sdk.dump(
        sdk.schema.ToolCallProgress(
            session_update="tool_call_update",
            tool_call_id=call_id,
            status=status,
            title=title,
            content=None if markdown is None else [_content(markdown)],
        )
    )


def permission_request(session_id: str, call: Json) -> Json:
    options = [
        sdk.schema.PermissionOption(option_id=ALLOW, name="Allow", kind="allow_once"),
        sdk.schema.PermissionOption(option_id=REJECT, name="Reject", kind="reject_once"),
    ]
    about = sdk.schema.ToolCallUpdate.model_validate(call)
    return sdk.dump(sdk.schema.RequestPermissionRequest(session_id=session_id, tool_call=about, options=options))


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
    return sdk.dump(
        sdk.schema.SessionUpdateSessionMessage(
            session_update="session_message", message_id=new_id(), sender_session_id=sender, content=[_text(text)]
        )
    )


def session_info(session_id: str, cwd: str, title: str | None, updated: str) -> Json:
    return sdk.dump(sdk.schema.SessionInfo(session_id=session_id, cwd=cwd, title=title, updated_at=updated))
