"""Is an ACP conversation valid? Checks the JSON-RPC envelope, and each payload against the SDK's models.

The models forgive: they drop unknown fields, replace bad values and coerce types. So a payload is validated, dumped
back and compared, and whatever was lost, changed or filled in is a problem. Extension methods have free payloads.
"""

import ntpath
import posixpath
import re
from collections.abc import Iterable, Iterator
from functools import cache
from typing import Any

Frame = dict[str, Any]

# Method: the name of its models in `acp.schema`, less "Request" and "Response".
_REQUESTS = {
    "client": {
        "initialize": "Initialize",
        "authenticate": "Authenticate",
        "logout": "Logout",
        "auth/status": "AuthStatus",
        "providers/list": "ListProviders",
        "providers/set": "SetProvider",
        "providers/disable": "DisableProvider",
        "session/new": "NewSession",
        "session/load": "LoadSession",
        "session/resume": "ResumeSession",
        "session/fork": "ForkSession",
        "session/list": "ListSessions",
        "session/close": "CloseSession",
        "session/delete": "DeleteSession",
        "session/archive": "ArchiveSession",
        "session/unarchive": "UnarchiveSession",
        "session/status": "SessionStatus",
        "session/options": "SessionOptions",
        "session/set_title": "SetSessionTitle",
        "session/set_mode": "SetSessionMode",
        "session/set_config_option": "SetSessionConfigOption",
        "session/prompt": "Prompt",
    },
    "agent": {
        "session/request_permission": "RequestPermission",
        "fs/read_text_file": "ReadTextFile",
        "fs/write_text_file": "WriteTextFile",
        "terminal/create": "CreateTerminal",
        "terminal/output": "TerminalOutput",
        "terminal/wait_for_exit": "WaitForTerminalExit",
        "terminal/kill": "KillTerminal",
        "terminal/release": "ReleaseTerminal",
        "elicitation/create": "CreateElicitation",
        "mcp/message": "MessageMcp",
    },
}
_NOTIFICATIONS = {
    "client": {"session/cancel": "Cancel", "mcp/message": "MessageMcp", "$/cancel_request": "CancelRequest"},
    "agent": {
        "session/update": "Session",
        "elicitation/complete": "CompleteElicitation",
        "auth/status_update": "AuthStatusUpdate",
        "$/cancel_request": "CancelRequest",
    },
}
# The SDK has a model for each variant of these, and none for the whole.
_UNIONS = {
    "SetSessionConfigOptionRequest": ("SetSessionConfigOptionBooleanRequest", "SetSessionConfigOptionSelectRequest"),
}
_OTHER = {"client": "agent", "agent": "client"}
_FREE_FORM = {"_meta", "rawInput", "rawOutput", "requestedSchema", "params"}
# The models take null for every field that may be left out. The protocol does not, for these.
_NOT_NULL = {
    *("clientCapabilities", "fs", "readTextFile", "writeTextFile", "terminal", "auth", "authMethods", "accounts"),
    *("agentCapabilities", "loadSession", "sessionCapabilities", "mcpCapabilities", "http", "sse", "mcpServers"),
    *("promptCapabilities", "image", "audio", "embeddedContext", "acp"),
}
_NOT_NULL_IN_TOOL_CALL = {"kind", "status", "content", "locations"}


def problems(frames: Iterable[tuple[str, Frame]], author: str | None = None) -> list[str]:
    """What is wrong with the `(sender, frame)` pairs that `author` sent: "client", "agent", or None for both."""
    if author not in (None, *_OTHER):
        raise ValueError(f"author is 'client', 'agent' or None, not {author!r}")
    validator = Validator()
    found = []
    for index, (sender, frame) in enumerate(frames):
        if author in (None, sender):
            found += [f"frame {index} from the {sender}: {problem}" for problem in validator.check(sender, frame)]
        else:
            validator.note(sender, frame)
    return found


class Validator:
    """Follows one conversation, so that a response is checked against the method of its request."""

    def __init__(self) -> None:
        self._open: dict[tuple[str, str], object] = {}

    def note(self, sender: str, frame: object) -> None:
        """Follow a frame without judging it."""
        if isinstance(frame, dict) and "id" in frame:
            if "result" in frame or "error" in frame:
                self._open.pop((_OTHER[sender], repr(frame["id"])), None)
            else:
                self._open[sender, repr(frame["id"])] = frame.get("method")

    def check(self, sender: str, frame: object) -> list[str]:
        """Follow the next frame, and return what is wrong with it."""
        if not isinstance(frame, dict):
            return ["the frame is not an object"]
        judge = self._call if "method" in frame else self._response
        found = [*_envelope(frame), *judge(sender, frame)]
        self.note(sender, frame)
        return found

    def _call(self, sender: str, frame: Frame) -> Iterator[str]:
        method = frame["method"]
        if "id" in frame and (sender, repr(frame["id"])) in self._open:
            yield f"id {frame['id']!r} belongs to a request that is still open"
        if not isinstance(method, str):
            yield "the method is not a string"
        elif not method.startswith("_"):
            table, suffix = (_REQUESTS, "Request") if "id" in frame else (_NOTIFICATIONS, "Notification")
            if stem := table[sender].get(method):
                yield from _payload(stem + suffix, frame.get("params", {}), f"{method} params")
            else:
                yield f"{method} is not a {suffix.lower()} that the {sender} may send"

    def _response(self, sender: str, frame: Frame) -> Iterator[str]:
        if ("result" in frame) == ("error" in frame) or "id" not in frame:
            yield "a response needs an id, and either a result or an error"
            return
        request = _OTHER[sender], repr(frame["id"])
        if request not in self._open and not ("error" in frame and frame["id"] is None):
            yield f"id {frame['id']!r} answers no open request"
        method = str(self._open.get(request))
        if "error" in frame:
            yield from _error(frame["error"])
        elif stem := _REQUESTS[_OTHER[sender]].get(method):
            yield from _payload(stem + "Response", frame["result"], f"{method} result")


def _envelope(frame: Frame) -> Iterator[str]:
    if frame.get("jsonrpc") != "2.0":
        yield 'jsonrpc is not "2.0"'
    if type(frame.get("id")) not in (str, int, type(None)):
        yield "the id is not a string, an integer or null"
    members = {"method", "params"} if "method" in frame else {"result", "error"}
    for key in sorted(frame.keys() - {"jsonrpc", "id"} - members):
        yield f"{key} does not belong in this frame"


def _error(error: object) -> Iterator[str]:
    if not isinstance(error, dict) or error.keys() - {"code", "message", "data"}:
        yield "an error is an object of code, message and data"
        return
    if type(error.get("code")) is not int:
        yield "the error code is not an integer"
    message = error.get("message")
    if not isinstance(message, str) or message.splitlines() != [message]:
        yield f"the error message is not one line: {message!r}"


@cache
def _adapter(name: str) -> Any:
    from acp import schema  # It takes a second to import.
    from pydantic import TypeAdapter

    model, *others = (getattr(schema, variant) for variant in _UNIONS.get(name, (name,)))
    for other in others:
        model |= other
    return TypeAdapter(model)


def _payload(model: str, sent: object, where: str) -> Iterator[str]:
    from pydantic import ValidationError

    adapter = _adapter(model)
    try:
        parsed = adapter.validate_python(sent)
    except ValidationError as error:
        for detail in error.errors()[:3]:
            yield f"{'.'.join(map(str, (where, *detail['loc'])))}: {detail['msg']}"
        return
    kept = adapter.dump_python(parsed, mode="json", by_alias=True, exclude_unset=True, warnings=False)
    yield from _differences(sent, kept, where)
    yield from _relative_paths(sent, where)


def _differences(sent: object, kept: object, where: str) -> Iterator[str]:
    if isinstance(sent, dict) and isinstance(kept, dict):
        not_null = _NOT_NULL_IN_TOOL_CALL if sent.get("sessionUpdate") == "tool_call" else _NOT_NULL
        for key in kept.keys() - sent.keys():
            if not re.search(r"authMethods\[\d+\]\.type$", f"{where}.{key}"):  # The one tag that has a default.
                yield f"{where}.{key} is missing"
        for key, value in sent.items():
            if key not in kept:
                yield f"{where}.{key} is unknown or invalid: {value!r:.120}"
            elif value is None and key in not_null:
                yield f"{where}.{key} may be left out, but not null"
            elif key not in _FREE_FORM or type(value) is not type(kept[key]):
                yield from _differences(value, kept[key], f"{where}.{key}")
    elif isinstance(sent, list) and isinstance(kept, list) and len(sent) == len(kept):
        for index, (item, kept_item) in enumerate(zip(sent, kept, strict=True)):
            yield from _differences(item, kept_item, f"{where}[{index}]")
    elif isinstance(sent, list) and isinstance(kept, list):
        yield f"{where} has an invalid item: {sent!r:.200}"
    elif where.endswith(".url") and kept == f"{sent}/":
        return  # Pydantic gives a bare host a path.
    elif sent != kept or isinstance(sent, bool) != isinstance(kept, bool):
        yield f"{where} is invalid: {sent!r:.120}"


def _relative_paths(value: object, where: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _relative_paths(item, f"{where}[{index}]")
    elif isinstance(value, dict):
        for key, item in value.items():
            if key in ("path", "cwd") and isinstance(item, str) and not (posixpath.isabs(item) or ntpath.isabs(item)):
                yield f"{where}.{key} is not absolute: {item!r}"
            elif key not in _FREE_FORM and not (key == "content" and where.startswith("elicitation/")):
                yield from _relative_paths(item, f"{where}.{key}")
