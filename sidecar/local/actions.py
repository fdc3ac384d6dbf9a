"""The steps that are tool calls: how each is announced, and its work."""

import json
import re
from collections.abc import Callable
from typing import NamedTuple

from sidecar.local.context import answer_in, describe_child
from sidecar.local.direct import search
from sidecar.local.mcp import SERVER, McpClient
from sidecar.local.rpc import CancelToken, Json, as_object, objects_in
from sidecar.local.session import Session
from sidecar.local.steps import Call, Delegate, Read, Run, Search, StepFailed, ToolStep, Write
from sidecar.local.workspace import Workspace


class Done(NamedTuple):
    """How a tool call ended."""

    report: str
    """For the final message."""
    fields: Json
    """For the last update of the call."""
    ok: bool = True


class Action(NamedTuple):
    call: Json
    """The fields of the tool call, without id and status."""
    work: Callable[[CancelToken], Done]


def prepare(step: ToolStep, session: Session) -> Action:
    match step:
        case Read():
            return _read(step, session.workspace)
        case Search():
            return _search(step, session.workspace)
        case Write():
            return _write(step, session.workspace)
        case Run():
            return _run(step, session.workspace)
        case Delegate():
            return _delegate(step, session.mcp)
        case Call():
            return _call(step, session.mcp)


def text_content(text: str) -> Json:
    return {"content": [{"type": "content", "content": {"type": "text", "text": text}}]}


def _announce(name: str, kind: str, title: str, raw_input: Json, path: str | None = None) -> Json:
    title = " ".join(title.split())
    call = {"name": name, "kind": kind, "title": title[:119] + "…" if title[120:] else title, "rawInput": raw_input}
    if path:
        return {**call, "locations": [{"path": path}]}
    return call


def _announce_mcp(name: str, tool: str, title: str, arguments: Json) -> Json:
    return _announce(name, "other", title, arguments) | {"_meta": {"mcp": {"server": SERVER, "tool": tool}}}


def _read(step: Read, workspace: Workspace) -> Action:
    path = workspace.absolute(step.path)

    def work(token: CancelToken) -> Done:
        text = workspace.read(path, token)
        return Done(f"Read {step.path}:\n{text or '(empty)'}", text_content(text))

    return Action(_announce("read", "read", f"Read {step.path}", {"path": path}, path), work)


def _search(step: Search, workspace: Workspace) -> Action:
    path = workspace.absolute(step.path)

    def work(token: CancelToken) -> Done:
        found = search(step.text, path, workspace.cwd, token)
        return Done(f"Searched for `{step.text}`:\n{found}", text_content(found))

    title = f"Search for {step.text} in {step.path}"
    return Action(_announce("search", "search", title, {"pattern": step.text, "path": path}, path), work)


def _write(step: Write, workspace: Workspace) -> Action:
    path = workspace.absolute(step.path)
    diff = {"content": [{"type": "diff", "path": path, "oldText": workspace.old_text(path), "newText": step.text}]}

    def work(token: CancelToken) -> Done:
        workspace.write(path, step.text, token)
        return Done(f"Wrote {step.path}.", diff)

    return Action(
        _announce("write", "edit", f"Write {step.path}", {"path": path, "text": step.text}, path) | diff, work
    )


def _run(step: Run, workspace: Workspace) -> Action:
    def work(token: CancelToken) -> Done:
        code, output, truncated = workspace.run(step.command, token)
        if truncated:
            output = f"[earlier output dropped]\n{output}"
        report = f"Ran `{step.command}` (exit code {code})" + (f":\n{_fenced(output)}" if output.strip() else ".")
        return Done(report, text_content(output) | {"rawOutput": {"exit_code": code}}, ok=code == 0)

    return Action(_announce("run", "execute", f"Run {step.command}", {"command": step.command}), work)


def _call(step: Call, mcp: McpClient) -> Action:
    def work(token: CancelToken) -> Done:
        text = _call_tool(mcp, step.tool, step.arguments, token)
        return Done(f"Called {step.tool}:\n{text}", text_content(text))

    return Action(_announce_mcp("call", step.tool, f"Call {step.tool}", step.arguments), work)


def _delegate(step: Delegate, mcp: McpClient) -> Action:
    def work(token: CancelToken) -> Done:
        text = _call_tool(mcp, "delegate", step.arguments, token)
        outcome = _decode(text)
        child_id = outcome.get("childId")
        running = outcome.get("status") == "running" and not step.arguments.get("background")
        while running:
            text = _call_tool(mcp, "wait", {"child_ids": [child_id]}, token)
            state = _decode(text)
            outcome = next((o for o in objects_in(state.get("finished")) if o.get("childId") == child_id), {})
            running = not outcome and child_id in (state.get("running") or ())
        if "status" not in outcome:
            return Done(f"Delegated:\n{text}", text_content(text))
        answer = str(outcome.get("answer") or "")
        unwrapped = answer_in(answer)
        said = [answer if unwrapped is None else unwrapped, str(outcome.get("error") or "")]
        report = describe_child(child_id, outcome["status"], "\n".join(filter(None, said)))
        return Done(report, text_content(text), ok=outcome["status"] in ("completed", "running"))

    title = f"Delegate to {step.arguments['engine']}: {step.arguments['task']}"
    return Action(_announce_mcp("delegate", "delegate", title, step.arguments), work)


def _call_tool(mcp: McpClient, tool: str, arguments: Json, token: CancelToken) -> str:
    text, is_error = mcp.call(tool, arguments, token)
    if is_error:
        raise StepFailed(text)
    return text


def _decode(text: str) -> Json:
    try:
        return as_object(json.loads(text))
    except ValueError:
        return {}


def _fenced(output: str) -> str:
    """As a code block, since an answer is Markdown, in which a test runner's rules would make headings."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", output))])
    return f"{fence}\n{output.rstrip()}\n{fence}"
