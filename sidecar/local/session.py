"""What lasts from one turn of a session to the next."""

import itertools
import os

from sidecar.local.mcp import McpClient
from sidecar.local.rpc import Cancelled, CancelToken, Json, Peer, as_object
from sidecar.local.workspace import Workspace

_OPTIONS = [
    {"optionId": "allow_once", "kind": "allow_once", "name": "Allow"},
    {"optionId": "allow_always", "kind": "allow_always", "name": "Always allow"},
    {"optionId": "reject_once", "kind": "reject_once", "name": "Reject"},
]


class Session:
    def __init__(self, client: Peer, capabilities: Json, cwd: str, mcp_servers: list[Json]) -> None:
        self.id = f"local-{os.urandom(8).hex()}"
        self.workspace = Workspace(client, capabilities, self.id, cwd)
        self.mcp = McpClient(mcp_servers, cwd)
        self.history: str | None = None
        self._client = client
        self._calls = itertools.count(1)
        self._always_allowed: set[str] = set()

    def new_call_id(self) -> str:
        # A conversation that is handed to a new session keeps its old calls, so a bare count would repeat ids.
        return f"call-{self.id[-6:]}-{next(self._calls)}"

    def update(self, kind: str, fields: Json) -> None:
        self._client.notify("session/update", {"sessionId": self.id, "update": {"sessionUpdate": kind, **fields}})

    def say(self, text: str) -> None:
        self.update("agent_message_chunk", {"content": {"type": "text", "text": text}})

    def think(self, text: str) -> None:
        self.update("agent_thought_chunk", {"content": {"type": "text", "text": text}})

    def permits(self, call: Json, token: CancelToken) -> bool:
        """Ask about a tool call, unless its verb is always allowed. An unknown answer is no approval."""
        if call["name"] in self._always_allowed:
            return True
        request = {"sessionId": self.id, "toolCall": call, "options": _OPTIONS}
        outcome = as_object(self._client.call("session/request_permission", request, token).get("outcome"))
        token.check()
        if outcome.get("outcome") == "cancelled":  # It may overtake the `session/cancel` that it belongs to.
            raise Cancelled
        choice = None
        if outcome.get("outcome") == "selected":
            choice = outcome.get("optionId")
        if choice == "allow_always":
            self._always_allowed.add(call["name"])
        return choice in ("allow_once", "allow_always")
