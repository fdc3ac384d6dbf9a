"""MCP, as much of it as a server of tools needs. The `mcp` package would add a second to each start."""

from dataclasses import dataclass, field
from typing import Any

import anyio

from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_object, as_text, encode
from sidecar.base.text import defused, one_line
from sidecar.pool import envelope
from sidecar.tools import catalogue
from sidecar.tools.toolbox import Toolbox
from sidecar.version import __version__
from sidecar.wire.channel import Channel, Sink, Source
from sidecar.wire.peer import Peer, RpcError, answer_noise, connected, no_such_method

META = "io.modelcontextprotocol/"
_VERSION = "2026-07-28"
"""It has no handshake: each request names its version and its client."""
_HANDSHAKE_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_UNSUPPORTED_VERSION = -32022
_IDENTITY = {"name": "sidecar", "version": __version__}
_OFFER = {"capabilities": {"tools": {}}, "instructions": catalogue.INSTRUCTIONS}
_LAST_ANSWERS_S = 0.5


@dataclass(frozen=True)
class Client:
    name: str = ""
    capabilities: Json = field(default_factory=dict)
    takes_requests: bool = True


def client_name(params: Json) -> str:
    info = params.get("clientInfo") or as_object(params.get("_meta")).get(f"{META}clientInfo")
    return one_line(as_text(as_object(info).get("name")), 200)


def tool_result(result: Json, is_refusal: bool) -> Json:
    return {"content": [{"type": "text", "text": encode(result).decode()}], "isError": is_refusal}


class McpServer:
    channel: Channel
    peer: Peer
    can_be_prompted = True

    def __init__(self, toolbox: Toolbox) -> None:
        self.toolbox = toolbox
        self.pool = toolbox.pool

    async def serve(self, source: Source, sink: Sink) -> None:
        """Until the client hangs up. A call that it cancels or abandons uses up no result."""
        self.channel = Channel(source, sink, self, self.pool.config.limits.max_line_bytes)
        self.channel.cancel_method = "notifications/cancelled"
        self.channel.pace = self.channel.drained
        async with connected(self.channel) as self.peer:
            await self.channel.ended.wait()
            with anyio.move_on_after(_LAST_ANSWERS_S):
                await self.channel.finished()

    async def on_request(self, method: str, params: Any) -> Json:
        params = as_object(params)
        if method == "initialize":
            return self._initialize(params)
        meta = as_object(params.get("_meta"))
        version = meta.get(f"{META}protocolVersion")
        if method != "server/discover" and (version is None or version in _HANDSHAKE_VERSIONS):
            return await self._answer(method, params)
        if version not in (None, _VERSION):
            versions = {"requested": version, "supported": [_VERSION, *_HANDSHAKE_VERSIONS]}
            raise RpcError(_UNSUPPORTED_VERSION, "Unsupported protocol version", versions)
        capabilities = as_object(meta.get(f"{META}clientCapabilities"))
        self.meet(Client(client_name(params), capabilities, takes_requests=False))
        result = await self._answer(method, params)
        if method in ("server/discover", "tools/list"):
            result |= {"ttlMs": 0, "cacheScope": "private"}  # the list names the user's engines and roles
        return {"resultType": "complete", "_meta": {f"{META}serverInfo": _IDENTITY}} | result

    def _initialize(self, params: Json) -> Json:
        self.meet(Client(client_name(params), as_object(params.get("capabilities")), takes_requests=True))
        asked = params.get("protocolVersion")
        version = asked if asked in _HANDSHAKE_VERSIONS else _HANDSHAKE_VERSIONS[0]
        return {"protocolVersion": version, "serverInfo": _IDENTITY, **_OFFER}

    async def _answer(self, method: str, params: Json) -> Json:
        if method == "server/discover":
            return {"supportedVersions": [_VERSION, *_HANDSHAKE_VERSIONS], **_OFFER}
        if method == "tools/list":
            return await self.list_tools()
        if method == "tools/call":
            return await self.call_tool(params)
        if method == "ping":
            return {}
        raise no_such_method(method)

    def meet(self, client: Client) -> None:
        """At the handshake, or with each request where there is none."""

    async def list_tools(self) -> Json:
        config = self.pool.config
        session = self.pool.context
        return {"tools": await anyio.to_thread.run_sync(catalogue.listing, config, session, self.can_be_prompted)}

    async def call_tool(self, params: Json) -> Json:
        return tool_result(*await self.call(as_text(params.get("name")), as_object(params.get("arguments"))))

    async def call(self, name: str, arguments: Json) -> tuple[Json, bool]:
        """The result, and whether it is a refusal."""
        try:
            return await self.toolbox.call(name, arguments), False
        except SidecarError as error:
            from sidecar.workspaces.apply.merging import Conflict

            conflicts = {}
            if isinstance(error, Conflict):
                conflicts = {"conflicts": envelope.file_names(error.paths)}
            return {"error": defused(str(error)), **conflicts}, True

    def on_notification(self, message: Json) -> None:
        """None of them asks anything of us."""

    def on_noise(self, line: bytes) -> None:
        answer_noise(self.channel)
