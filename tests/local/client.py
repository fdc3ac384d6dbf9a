"""A small ACP client that drives the embedded engine through real pipes."""

import json
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

Json = dict[str, Any]
BRIDGE = {"fs": {"readTextFile": True, "writeTextFile": True}, "terminal": True}


def choose(option: str) -> Json:
    return {"result": {"outcome": {"outcome": "selected", "optionId": option}}}


def blocks(*texts: str) -> list[Json]:
    return [{"type": "text", "text": text} for text in texts]


class Client:
    def __init__(self, cwd: Path) -> None:
        command = [sys.executable, "-P", "-m", "sidecar.local"]
        self.process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.PIPE)
        self.cwd = cwd
        self.session = ""
        self.frames: list[tuple[str, Json]] = []
        # How the engine's requests are answered. A method that is not here is left waiting.
        self.replies: dict[str, Json] = {"session/request_permission": choose("allow_once")}

    def open(self, capabilities: Json | None = None, servers: list[Json] | None = None) -> Json:
        hello = self.call("initialize", protocolVersion=1, clientCapabilities=capabilities or {})
        self.session = self.call("session/new", cwd=str(self.cwd), mcpServers=servers or [])["result"]["sessionId"]
        return dict(hello["result"])

    def write(self, line: bytes) -> None:
        assert self.process.stdin
        self.process.stdin.write(line + b"\n")
        self.process.stdin.flush()

    def send(self, **members: Any) -> None:
        frame = {"jsonrpc": "2.0", **members}
        self.frames.append(("client", frame))
        self.write(json.dumps(frame).encode())

    def until(self, wanted: Callable[[Json], object]) -> Json:
        assert self.process.stdout
        for line in self.process.stdout:
            frame: Json = json.loads(line)
            self.frames.append(("agent", frame))
            if frame.get("method") in self.replies:
                self.send(id=frame["id"], **self.replies[frame["method"]])
            if wanted(frame):
                return frame
        raise AssertionError("The engine closed its output.")

    def until_method(self, method: str) -> Json:
        return self.until(lambda frame: frame.get("method") == method)

    def request(self, method: str, **params: Any) -> str:
        request_id = f"r{len(self.frames)}"
        self.send(id=request_id, method=method, params=params)
        return request_id

    def response(self, request_id: str) -> Json:
        seen = [frame for sender, frame in self.frames if sender == "agent" and frame.get("id") == request_id]
        return seen[0] if seen else self.until(lambda frame: frame.get("id") == request_id)

    def call(self, method: str, **params: Any) -> Json:
        return self.response(self.request(method, **params))

    def start(self, *texts: str) -> str:
        return self.request("session/prompt", sessionId=self.session, prompt=blocks(*texts))

    def stop_reason(self, prompt: str) -> str:
        return str(self.response(prompt)["result"]["stopReason"])

    def cancel(self, prompt: str) -> None:
        self.send(method="session/cancel", params={"sessionId": self.session})
        assert self.stop_reason(prompt) == "cancelled"

    def prompt(self, *texts: str, expect: str = "end_turn") -> str:
        """Run a turn and return the text after its last tool call."""
        since = len(self.frames)
        assert self.stop_reason(self.start(*texts)) == expect
        answer = ""
        for update in self.updates(since=since):
            if update["sessionUpdate"] == "agent_message_chunk":
                answer += update["content"]["text"]
            elif update["sessionUpdate"] == "tool_call":
                answer = ""
        return answer

    def sent(self, method: str, since: int = 0) -> list[Json]:
        return [frame["params"] for _, frame in self.frames[since:] if frame.get("method") == method]

    def updates(self, since: int = 0) -> list[Json]:
        return [params["update"] for params in self.sent("session/update", since)]

    def thoughts(self) -> str:
        return "".join(u["content"]["text"] for u in self.updates() if u["sessionUpdate"] == "agent_thought_chunk")

    def calls(self) -> list[Json]:
        """Each tool call, merged with its updates."""
        merged: dict[str, Json] = {}
        for update in self.updates():
            if "toolCallId" in update:
                merged.setdefault(update["toolCallId"], {}).update(update)
        return list(merged.values())
