"""One session's way to the editor: in order, and held back while a response that must come first is on its way."""

import asyncio
from collections import deque
from collections.abc import Callable
from typing import Any

from sidecar.base.jsonio import Json, encode
from sidecar.wire.channel import BACKLOG_BYTES
from sidecar.wire.peer import Peer

_REPLAY_BATCH_BYTES = 1 << 15


class SessionWriter:
    def __init__(self, peer: Peer, session_id: str) -> None:
        self.session_id = session_id
        self._peer = peer
        self._channel = peer.channel
        self._held = deque[bytes | asyncio.Future[None]]()  # a future stands for a request
        self._held_bytes = 0
        self._holds = 0
        self.known = False
        """The editor has been told of the session."""

    @property
    def stalled(self) -> bool:
        return self._channel.backlog + self._held_bytes > BACKLOG_BYTES

    @property
    def holding(self) -> bool:
        return self.known and self._holds > 0

    def send(self, message: Json) -> None:
        frame = encode(message)
        if not self._holds:
            self._channel.post(frame)
        elif self.known or self._held_bytes < 16 * BACKLOG_BYTES:
            self._held.append(frame)
            self._held_bytes += len(frame)

    def update(self, update: Json, session_id: str | None = None) -> None:
        params = {"sessionId": session_id or self.session_id, "update": update}
        self.send({"jsonrpc": "2.0", "method": "session/update", "params": params})

    def interject(self, update: Json) -> None:
        """The sidecar's own words belong to the open turn, so they go before its response and what waits for that."""
        if self.known:
            self._peer.notify("session/update", {"sessionId": self.session_id, "update": update})
        else:
            self.update(update)

    async def replay(self, update: Json, session_id: str) -> None:
        """Ahead of what is held, since a replay comes before its response."""
        self._peer.notify("session/update", {"sessionId": session_id, "update": update})
        if self._channel.backlog > _REPLAY_BATCH_BYTES:
            await self._channel.drained()

    def hold(self) -> Callable[[], None]:
        released = False

        def release() -> None:
            nonlocal released
            if not released:
                self._holds -= 1
            released = True
            while self._held and not self._holds:
                if isinstance(item := self._held.popleft(), bytes):
                    self._channel.post(item)
                    self._held_bytes -= len(item)
                elif not item.done():
                    item.set_result(None)
                    asyncio.get_running_loop().call_soon(self.hold())  # by then its task has posted the request

        self._holds += 1
        return release

    async def request(self, method: str, params: Any) -> Any:
        """It keeps its place among held updates, unless the opening of the session itself may be waiting for it."""
        if self.holding:
            self._held.append(place := asyncio.get_running_loop().create_future())
            await place
        return await self._peer.request(method, params)
