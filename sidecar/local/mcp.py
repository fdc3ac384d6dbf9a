"""A client for the sidecar's stdio MCP server."""

import os
import subprocess
import threading
from typing import NamedTuple

from sidecar.local.rpc import METHOD_NOT_FOUND, Cancelled, CancelToken, Json, Peer, RpcError, objects_in, texts_in
from sidecar.local.steps import StepFailed
from sidecar.version import __version__

SERVER = "sidecar"
_HELLO = {
    "protocolVersion": "2025-06-18",
    "capabilities": {},
    "clientInfo": {"name": "acp-sidecar-local", "version": __version__},
}
_HANDSHAKE_S = 60.0
_EXIT_S = 0.5


class ToolResult(NamedTuple):
    text: str
    is_error: bool


class McpClient:
    """Starts the server at the first call, since most sessions make none, and again if it has exited."""

    def __init__(self, servers: list[Json], cwd: str) -> None:
        self._server = next((s for s in servers if s.get("name") == SERVER and "command" in s), None)
        self._cwd = cwd
        self._running: tuple[subprocess.Popen[bytes], Peer] | None = None

    def call(self, tool: str, arguments: Json, token: CancelToken) -> ToolResult:
        """Call a tool. Cancelling tells the server, and does not wait for it."""
        peer = self._connect(token)

        def withdraw(request_id: int) -> None:
            peer.notify("notifications/cancelled", {"requestId": request_id, "reason": "The turn was cancelled."})

        result = peer.call("tools/call", {"name": tool, "arguments": arguments}, token, on_cancel=withdraw)
        return ToolResult("\n".join(texts_in(result.get("content"))), bool(result.get("isError")))

    def close(self) -> None:
        running = self._running
        self._running = None
        if running is None:
            return
        process = running[0]
        assert process.stdin
        process.stdin.close()
        try:
            process.wait(_EXIT_S)
        except subprocess.TimeoutExpired:
            process.kill()
            process.wait()

    def _connect(self, token: CancelToken) -> Peer:
        if self._running and not self._running[1].closed:
            return self._running[1]
        self.close()
        process = self._start()
        assert process.stdin and process.stdout
        # The pipes are unbuffered, so that closing stdin never waits for a writer; reading lines needs a buffer.
        peer = Peer(open(process.stdout.fileno(), "rb", closefd=False), process.stdin)  # noqa: SIM115
        threading.Thread(target=_listen, args=(peer, process), daemon=True).start()
        self._running = process, peer
        try:
            peer.call("initialize", _HELLO, token, timeout_s=_HANDSHAKE_S)
        except Cancelled:
            self.close()
            raise
        except RpcError as error:
            self.close()
            raise StepFailed(f"The MCP server `{SERVER}` did not start: {error}") from None
        peer.notify("notifications/initialized", {})
        return peer

    def _start(self) -> "subprocess.Popen[bytes]":
        if self._server is None:
            raise StepFailed(f"This session has no MCP server named `{SERVER}`, so this agent may not delegate.")
        env = {str(item.get("name")): str(item.get("value")) for item in objects_in(self._server.get("env"))}
        return subprocess.Popen(
            [str(word) for word in (self._server["command"], *(self._server.get("args") or ()))],
            cwd=self._cwd,
            env=os.environ | env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )


def _listen(peer: Peer, process: "subprocess.Popen[bytes]") -> None:
    def handle(message: Json) -> None:
        if message["method"] != "ping":
            raise RpcError(METHOD_NOT_FOUND, f"Unknown method {message['method']}.")
        if "id" in message:
            peer.respond(message["id"], {})

    assert process.stdout
    with process.stdout:
        peer.listen(handle)
