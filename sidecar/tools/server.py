"""MCP, as much of it as a server of tools needs. The `mcp` package would add a second to each start."""

from typing import Any

import anyio

from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_object, as_text, encode
from sidecar.base.text import defused
from sidecar.pool import envelope
from sidecar.tools import catalogue
from sidecar.tools.toolbox import Toolbox
from sidecar.version import __version__
from sidecar.wire.channel import Channel, Sink, Source
from sidecar.wire.peer import Peer, answer_noise, connected, no_such_method

_VERSIONS = ("2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05")
_LAST_ANSWERS_S = 0.5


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
            return self.initialize(params)
        if method == "tools/list":
            config = self.pool.config
            session = self.pool.context
            return {"tools": await anyio.to_thread.run_sync(catalogue.listing, config, session, self.can_be_prompted)}
        if method == "tools/call":
            result, failed = await self.call(as_text(params.get("name")), as_object(params.get("arguments")))
            return {"content": [{"type": "text", "text": encode(result).decode()}], "isError": failed}
        if method == "ping":
            return {}
        raise no_such_method(method)

    def initialize(self, params: Json) -> Json:
        asked = params.get("protocolVersion")
        return {
            "protocolVersion": asked if asked in _VERSIONS else _VERSIONS[0],
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "sidecar", "version": __version__},
            "instructions": catalogue.INSTRUCTIONS,
        }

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
