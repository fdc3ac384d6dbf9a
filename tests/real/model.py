"""A scripted model on loopback, for driving real coding agents without an account.

It speaks Anthropic Messages, OpenAI Responses, OpenAI chat completions and Gemini. The last ``[[script:NAME]]`` in
the user's messages picks a script; markers in tool arguments and tool results don't count. What the model has done
since then picks the step, so there is no conversation state, and a lead and its children can share one server.

    {"say": TEXT}                             answer, which ends the turn; a prompt with no marker gets the next step
    {"read": PATH}
    {"write": PATH, "text": TEXT}
    {"edit": PATH, "old": LINE, "new": LINE}
    {"shell": COMMAND}
    {"mcp": TOOL, "args": {...}}              on the server "sidecar", unless there is a "server"
    {"tool": NAME, "args": {...}}             one of the agent's own tools, untranslated
    {"http": STATUS}                          fail the request, and every retry; "error" and "headers" say more
    {"together": [call, ...]}                 several calls in one reply
    [step, ...]                               these steps in order
    {"steps": [step, ...], "times": N}        the same, over and over
    {"by_path": {WORD: [step, ...]}}          as a whole script: one for each dialect, by a word in its path

A call may add ``"say"`` (prose before it, in the same reply) and ``"extra"`` (merged into its arguments). Any step may
add ``"wait": SECONDS`` (before answering), ``"times": N`` or ``"forever": True``. Past its end a script says "Done.".
"""

from __future__ import annotations

import itertools
import json
import re
import shlex
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

Json = dict[str, Any]
Step = Json | list["Step"]
MARKER = re.compile(r"\[\[script:\w+\]\]")
CALLS = frozenset({"read", "write", "edit", "shell", "mcp", "tool"})
TOKENS_IN, TOKENS_OUT = 1000, 50


@dataclass(frozen=True)
class Call:
    name: str
    args: Json
    namespace: str | None = None
    freeform: str | None = None  # Responses "custom" tools take text, not JSON


Reply = list[str | Call]


@dataclass(frozen=True)
class Request:
    """What an agent sent to the model, read the same way in every dialect."""

    body: Json
    path: str

    @property
    def model(self) -> str:
        return str(self.body.get("model") or self.path.rpartition("/")[2].partition(":")[0])

    @property
    def prompts(self) -> list[str]:
        """Each piece of user text, with whatever the agent itself adds in the user's name."""
        return [text for kind, text in history(self.body) if kind == "user"]

    @property
    def results(self) -> list[str]:
        """The text of each tool result."""
        return [text for kind, text in history(self.body) if kind == "result"]

    @property
    def tools(self) -> list[str]:
        """The names of the tools on offer; one in a namespace is ``NAMESPACE.NAME``."""
        inline = [tool for item in self.body.get("input") or [] for tool in item.get("tools") or []]
        return list(tool_names([*(self.body.get("tools") or []), *inline]))


def tool_names(tools: list[Json]) -> Iterator[str]:
    for tool in tools:
        if "functionDeclarations" in tool:
            yield from tool_names(tool["functionDeclarations"])
        elif "tools" in tool:
            yield from (f"{tool['name']}.{name}" for name in tool_names(tool["tools"]))
        else:
            yield tool.get("function", tool).get("name") or tool.get("type", "")


def new_id(prefix: str) -> str:
    return prefix + uuid.uuid4().hex[:16]


def parts(content: Any) -> list[Json]:
    return [{"text": content}] if isinstance(content, str) else content or []


def text_of(content: Any) -> str:
    return "\n".join(part.get("text", "") for part in parts(content))


def history(body: Json) -> Iterator[tuple[str, str]]:
    """Yield the conversation as ("user" | "say" | "call" | "result", text), in any dialect."""
    speakers = {"user": "user", "assistant": "say", "model": "say", "tool": "result"}
    for item in body.get("messages") or body.get("input") or body.get("contents") or []:
        if item.get("type") in ("function_call", "custom_tool_call"):
            yield "call", ""
        elif item.get("type") in ("function_call_output", "custom_tool_call_output"):
            yield "result", text_of(item["output"])
        for part in parts(item.get("content") or item.get("parts")):
            if part.get("type") == "tool_use" or "functionCall" in part:
                yield "call", ""
            elif part.get("type") == "tool_result":
                yield "result", text_of(part.get("content"))
            elif "functionResponse" in part:
                yield "result", "\n".join(map(str, part["functionResponse"]["response"].values()))
            elif "text" in part and item.get("role") in speakers:
                yield speakers[item["role"]], part["text"]
        for _ in item.get("tool_calls") or []:
            yield "call", ""


def unrolled(steps: Iterable[Step]) -> Iterator[Json]:
    for step in steps:
        if isinstance(step, list):
            yield from unrolled(step)
            continue
        for _ in itertools.count() if step.get("forever") else range(step.get("times", 1)):
            yield from unrolled(step["steps"]) if "steps" in step else [step]


def since_marker(body: Json) -> tuple[str | None, list[tuple[str, str]]]:
    marker, since = None, []
    for kind, text in history(body):
        if kind == "user" and (found := MARKER.findall(text)):
            marker, since = found[-1], []
        else:
            since.append((kind, text))
    return marker, since


def next_step(script: Iterable[Step], done: list[tuple[str, str]]) -> Json:
    """Only the script's own words pass an answer: agents also write in the model's name, after a cancel for one."""
    steps, end = (each for one in unrolled(script) for each in [one] * len(one.get("together", "1"))), {"say": "Done."}
    step = next(steps, end)
    for kind, text in done:
        answered = kind == "say" and not CALLS & step.keys() and text.strip() == step.get("say", "?").strip()
        if kind == "call" or answered:
            step = next(steps, end)
    return step


# Steps, translated to each agent's own tools.


def claude_call(step: Json) -> Call:
    if "read" in step:
        return Call("Read", {"file_path": step["read"]})
    if "write" in step:
        return Call("Write", {"file_path": step["write"], "content": step["text"]})
    if "edit" in step:
        change = {"old_string": step["old"], "new_string": step["new"]}
        return Call("Edit", {"file_path": step["edit"], **change})
    if "shell" in step:
        return Call("Bash", {"command": step["shell"], "description": "Run a command"})
    return Call(f"mcp__{step['server']}__{step['mcp']}", step.get("args", {}))


def codex_patch(*lines: str) -> Call:
    return Call("apply_patch", {}, freeform="\n".join(["*** Begin Patch", *lines, "*** End Patch"]))


def codex_call(step: Json) -> Call:
    if "read" in step:  # Codex has no read tool
        return Call("exec_command", {"cmd": f"cat {shlex.quote(step['read'])}"})
    if "write" in step:
        added = (f"+{line}" for line in step["text"].splitlines())
        return codex_patch(f"*** Add File: {step['write']}", *added)
    if "edit" in step:
        return codex_patch(f"*** Update File: {step['edit']}", "@@", f"-{step['old']}", f"+{step['new']}")
    if "shell" in step:
        return Call("exec_command", {"cmd": step["shell"]})
    return Call(step["mcp"], step.get("args", {}), namespace=f"mcp__{step['server']}")


def opencode_call(step: Json) -> Call:
    if "read" in step:
        return Call("read", {"filePath": step["read"]})
    if "write" in step:
        return Call("write", {"filePath": step["write"], "content": step["text"]})
    if "edit" in step:
        return Call("edit", {"filePath": step["edit"], "oldString": step["old"], "newString": step["new"]})
    if "shell" in step:
        return Call("bash", {"command": step["shell"], "description": "Run a command"})
    return Call(f"{step['server']}_{step['mcp']}", step.get("args", {}))


def gemini_call(step: Json) -> Call:
    if "read" in step:
        return Call("read_file", {"file_path": step["read"]})
    if "write" in step:
        return Call("write_file", {"file_path": step["write"], "content": step["text"]})
    if "edit" in step:
        change = {"old_string": step["old"], "new_string": step["new"], "instruction": "Edit"}
        return Call("replace", {"file_path": step["edit"], **change})
    if "shell" in step:
        return Call("run_shell_command", {"command": step["shell"]})
    return Call(f"mcp_{step['server']}_{step['mcp']}", step.get("args", {}))


def qwen_call(step: Json) -> Call:
    if "edit" in step:
        return Call("edit", claude_call(step).args)
    if "shell" in step:
        return Call("run_shell_command", {"command": step["shell"], "is_background": False})
    return claude_call(step) if "mcp" in step else gemini_call(step)


def copilot_call(step: Json) -> Call:
    if "read" in step:
        return Call("view", {"path": step["read"]})
    if "write" in step:
        return Call("create", {"path": step["write"], "file_text": step["text"]})
    if "edit" in step:
        return Call("edit", {"path": step["edit"], "old_str": step["old"], "new_str": step["new"]})
    return opencode_call(step) if "shell" in step else Call(f"{step['server']}-{step['mcp']}", step.get("args", {}))


def vibe_call(step: Json) -> Call:
    if "read" in step:
        return Call("read_file", {"path": step["read"]})
    if "write" in step:
        return Call("write_file", {"path": step["write"], "content": step["text"]})
    if "edit" in step:
        return Call("edit", claude_call(step).args)
    if "shell" in step:
        return Call("bash", {"command": step["shell"]})
    call = f"tools.mcp_{step['server']}.{step['mcp']}({json.dumps(step.get('args', {}))})"
    return Call("run_typescript", {"code": f"async function main() {{ return await {call} }}"})


def reply_for(step: Json, translate: Callable[[Json], Call]) -> Reply:
    reply: Reply = [step["say"]] if "say" in step else []
    if "together" in step:
        reply += [call for each in step["together"] for call in reply_for(each, translate)]
    elif "tool" in step:
        reply.append(Call(step["tool"], step.get("args", {}), step.get("namespace"), step.get("freeform")))
    elif CALLS & step.keys():
        call = translate({"server": "sidecar"} | step)
        reply.append(replace(call, args=call.args | step.get("extra", {})))
    return reply


# Replies, as each provider's stream of events.


def anthropic_message(reply: Reply, model: str) -> Json:
    blocks = [
        {"type": "text", "text": part}
        if isinstance(part, str)
        else {"type": "tool_use", "id": new_id("toolu_"), "name": part.name, "input": part.args}
        for part in reply
    ]
    return {
        "id": new_id("msg_"),
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": blocks,
        "stop_reason": "end_turn" if isinstance(reply[-1], str) else "tool_use",
        "usage": {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT},
    }


def anthropic_events(reply: Reply, model: str) -> Iterator[Json]:
    message = anthropic_message(reply, model)
    yield {"type": "message_start", "message": message | {"content": [], "stop_reason": None}}
    for index, block in enumerate(message["content"]):
        if block["type"] == "text":
            start, delta = block | {"text": ""}, {"type": "text_delta", "text": block["text"]}
        else:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        yield {"type": "content_block_start", "index": index, "content_block": start}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": message["stop_reason"]}, "usage": message["usage"]}
    yield {"type": "message_stop"}


def responses_events(reply: Reply, model: str) -> Iterator[Json]:
    response = {"id": new_id("resp_"), "model": model}
    yield {"type": "response.created", "response": response}
    for index, part in enumerate(reply):
        item: Json
        if isinstance(part, str):
            item = {"type": "message", "id": new_id("msg_"), "role": "assistant", "content": []}
            yield {"type": "response.output_item.added", "output_index": index, "item": item}
            yield {"type": "response.output_text.delta", "item_id": item["id"], "delta": part}
            item = item | {"content": [{"type": "output_text", "text": part}]}
        else:
            item = {"id": new_id("fc_"), "call_id": new_id("call_"), "name": part.name}
            if part.freeform is not None:
                item |= {"type": "custom_tool_call", "input": part.freeform}
            else:
                item |= {"type": "function_call", "arguments": json.dumps(part.args)}
            if part.namespace:
                item["namespace"] = part.namespace
        yield {"type": "response.output_item.done", "output_index": index, "item": item}
    usage = {"input_tokens": TOKENS_IN, "output_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    yield {"type": "response.completed", "response": response | {"usage": usage}}


def chat_events(reply: Reply, model: str) -> Iterator[Json]:
    base = {"id": new_id("chatcmpl-"), "object": "chat.completion.chunk", "created": 0, "model": model}
    for index, part in enumerate(reply):
        delta: Json
        if isinstance(part, str):
            delta = {"content": part}
        else:
            function = {"name": part.name, "arguments": json.dumps(part.args)}
            delta = {"tool_calls": [{"index": index, "id": new_id("call_"), "type": "function", "function": function}]}
        yield base | {"choices": [{"index": 0, "delta": {"role": "assistant", **delta}}]}
    finish = "stop" if isinstance(reply[-1], str) else "tool_calls"
    usage = {"prompt_tokens": TOKENS_IN, "completion_tokens": TOKENS_OUT, "total_tokens": TOKENS_IN + TOKENS_OUT}
    yield base | {"choices": [{"index": 0, "delta": {}, "finish_reason": finish}], "usage": usage}


def gemini_events(reply: Reply, model: str) -> Iterator[Json]:
    content = [
        {"text": part} if isinstance(part, str) else {"functionCall": {"name": part.name, "args": part.args}}
        for part in reply
    ]
    usage = {
        "promptTokenCount": TOKENS_IN,
        "candidatesTokenCount": TOKENS_OUT,
        "totalTokenCount": TOKENS_IN + TOKENS_OUT,
    }
    candidate = {"index": 0, "content": {"role": "model", "parts": content}, "finishReason": "STOP"}
    yield {"candidates": [candidate], "usageMetadata": usage}


# The end of the URL tells the dialect and the agent.
ROUTES = {
    "/messages": (claude_call, anthropic_events),
    ":streamRawPredict": (claude_call, anthropic_events),
    "/invoke": (claude_call, anthropic_events),
    "/responses": (codex_call, responses_events),
    "/qwen/v1/chat/completions": (qwen_call, chat_events),
    "/copilot/v1/chat/completions": (copilot_call, chat_events),
    "/vibe/v1/chat/completions": (vibe_call, chat_events),
    "/chat/completions": (opencode_call, chat_events),
    ":streamGenerateContent": (gemini_call, gemini_events),
    ":generateContent": (gemini_call, gemini_events),
}


class ModelServer(ThreadingHTTPServer):
    def __init__(self, handler: type[Handler] | None = None) -> None:
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.closing = threading.Event()
        self.unmarked: str | None = None  # the script for a prompt that a test cannot write itself
        self.scripts: dict[str, tuple[Step, ...]] = {}
        self.requests: dict[str, list[Request]] = {}
        self.bodies: list[Json] = []  # all that was sent, side requests too
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def close(self) -> None:
        self.closing.set()
        self.shutdown()
        self.server_close()

    def script(self, *steps: Step) -> str:
        marker = f"[[script:s{len(self.scripts)}]]"
        self.scripts[marker], self.requests[marker] = steps, []
        return marker

    def answer(self, request: Request) -> Json:
        if request.body.get("text", {}).get("format"):  # Codex's title request quotes the prompt and has live tools
            return {"say": '{"title": "Scripted session"}'}
        if not request.tools:  # other side requests: a title, a summary, a classifier
            return {"say": "Scripted session"}
        marker, done = since_marker(request.body)
        marker = marker or self.unmarked
        if marker is None or marker not in self.scripts:
            return {"say": "No script."}
        self.requests[marker].append(request)
        steps = self.scripts[marker]
        if steps and isinstance(steps[0], dict) and "by_path" in steps[0]:
            steps = next(each for word, each in steps[0]["by_path"].items() if word in request.path)
        return next_step(steps, done)


class Handler(BaseHTTPRequestHandler):
    server: ModelServer

    def log_message(self, format: str, *args: Any) -> None:
        """Requests are kept for the test instead of printed."""

    def send(self, status: int, text: str, content_type: str = "application/json", headers: Json | None = None) -> None:
        data = text.encode()
        with suppress(ConnectionError):  # a cancelled agent hangs up
            self.send_response(status)
            for name, value in {"Content-Type": content_type, **(headers or {})}.items():
                self.send_header(name, value)
            self.send_header("Content-Length", str(len(data)))
            self.end_headers()
            self.wfile.write(data)

    def fail(self, status: int, step: Json | None = None) -> None:
        known = {429: ("rate_limit_error", "Rate limit reached"), 401: ("authentication_error", "Invalid API key")}
        kind, message = known.get(status, ("api_error", "The request failed"))
        error = {"type": kind, "code": status, "message": f"{message} (scripted HTTP {status})"}
        error |= (step or {}).get("error", {})
        self.send(status, json.dumps({"type": "error", "error": error}), headers=(step or {}).get("headers"))

    def do_GET(self) -> None:
        self.fail(404)

    def do_POST(self) -> None:
        body = self.rfile.read(length := int(self.headers.get("Content-Length", 0)))
        if len(body) == length:  # else the agent was killed as it sent this
            self.reply_to(json.loads(body or "{}"))

    def reply_to(self, body: Json) -> None:
        self.server.bodies.append(body)
        path = self.path.partition("?")[0]
        route = next((route for end, route in ROUTES.items() if path.endswith(end)), None)
        if route is None:
            if path.endswith(("/count_tokens", ":countTokens")):
                return self.send(200, json.dumps({"input_tokens": TOKENS_IN, "totalTokens": TOKENS_IN}))
            return self.fail(404)

        wrapped = path.startswith("/v1internal")  # Gemini's API as a Google login reaches it
        request = Request(body["request"] if wrapped else body, path)
        step = self.server.answer(request)
        if self.server.closing.wait(step.get("wait", 0)):
            return None
        if "http" in step:
            return self.fail(step["http"], step)

        translate, events = route
        reply, model = reply_for(step, translate), request.model
        if events is anthropic_events and not body.get("stream"):
            return self.send(200, json.dumps(anthropic_message(reply, model)))
        if path.endswith(":generateContent"):
            return self.send(200, json.dumps(next(events(reply, model))))
        stream = "".join(
            (f"event: {event['type']}\n" if "type" in event else "")
            + f"data: {json.dumps({'response': event} if wrapped else event)}\n\n"
            for event in events(reply, model)
        )
        return self.send(200, stream + ("data: [DONE]\n\n" if events is chat_events else ""), "text/event-stream")
