"""One session's way to the editor: in order, and held back while a response that must come first is on its way."""

import asyncio
from collections.abc import Callable
from typing import Any

from sidecar.base.jsonio import Json, encode
from sidecar.wire.channel import BACKLOG_BYTES
from sidecar.wire.peer import Peer


class SessionWriter:
    def __init__(self, peer: Peer, session_id: str) -> None:
        self.session_id = session_id
        self._peer, self._channel = peer, peer.channel
        self._held: list[bytes] = []
        self._held_bytes = self._holds = 0
        self._flowing = asyncio.Event()
        self._flowing.set()
        self.known = False
        """The editor has been told of the session."""

    @property
    def stalled(self) -> bool:
        return self._channel.backlog + self._held_bytes > BACKLOG_BYTES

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

    async def replay(self, update: Json) -> None:
        """Ahead of what is held, since a replay comes before its response."""
        self._peer.notify("session/update", {"sessionId": self.session_id, "update": update})
        await self._channel.drained()

    def hold(self) -> Callable[[], None]:
        released = False

        def release() -> None:
            nonlocal released
            if not released:
                self._holds -= 1
            released = True
            if not self._holds:
                for frame in self._held:
                    self._channel.post(frame)
                self._held, self._held_bytes = [], 0
                self._flowing.set()

        self._holds += 1
        self._flowing.clear()
        return release

    async def request(self, method: str, params: Any) -> Any:
        """It does not overtake held updates, unless the opening of the session itself may be waiting for it."""
        if self.known:
            await self._flowing.wait()
        return await self._peer.request(method, params)
