"""`acp-sidecar mcp` after a restart: it takes up its client's last session in this folder."""

import os
import time
from collections.abc import Callable
from contextlib import suppress

from sidecar.base.jsonio import Json, as_object, decode, dig
from sidecar.events import LEAD
from sidecar.history import locks
from sidecar.history.rows import SessionRow
from sidecar.history.store import Store
from sidecar.tools.server import client_name
from sidecar.wire.channel import GONE, Source

RECENT_S = 86_400
_LOOKED_AT = 20
_LONGEST_GREETING = 1 << 20


class Greeted:
    """A client's input, whose first message has been looked at."""

    def __init__(self, source: Source) -> None:
        self._source = source
        self._held = b""
        self.client = ""

    async def read_greeting(self) -> None:
        with suppress(*GONE, ValueError):
            while b"\n" not in self._held and len(self._held) < _LONGEST_GREETING:
                self._held += await self._source.receive()
            self.client = client_name(as_object(dig(decode(self._held.partition(b"\n")[0]), "params")))

    async def receive(self) -> bytes:
        held = self._held
        self._held = b""
        return held or await self._source.receive()


def marks(client: str, free_policies: list[str]) -> Json:
    """What a session keeps, to be known again."""
    return {"client": client, "free": free_policies, "parent": os.getppid()}


def _recent(store: Store, cwd: str) -> list[SessionRow]:
    return [row for row in store.sessions(_LOOKED_AT, "mcp", cwd) if isinstance(dig(row.settings, "mcp.free"), list)]


def earlier(cwd: str, ours: Json) -> Callable[[Store], list[str]]:
    """The sessions that could be taken up, best first. None may hold children with more than is now given unasked."""

    def query(store: Store) -> list[str]:
        def fits(row: SessionRow) -> bool:
            theirs = as_object(row.settings["mcp"])
            if theirs.get("client") != ours["client"] or any(
                each not in ours["free"] for each in theirs.get("free", ())
            ):
                return False
            is_wanted = time.time() - row.updated < RECENT_S or any(
                each.child_id != LEAD and (each.outcome is None or each.delivery in ("waiting", "offered"))
                for each in {each.child_id: each for each in store.records(row.id)}.values()
            )
            return is_wanted and not locks.is_owned(store.folder, row.id)

        rows = sorted(
            filter(fits, _recent(store, cwd)), key=lambda row: row.settings["mcp"].get("parent") != ours["parent"]
        )
        return [row.id for row in rows]

    return query


def id_before_first(store: Store, session: SessionRow) -> str:
    """A new session's ids lie in a thousand that no neighbour of the past week has used.

    So an agent that is restarted into another session than its own is refused, and never reaches the wrong child.
    """
    others = [
        row for row in _recent(store, session.cwd) if row.id != session.id and time.time() - row.updated < 7 * RECENT_S
    ]
    ids = (child_id for row in others for child_id, _ in store.agents_of(row.id) if child_id != LEAD)
    used = {int(child_id.split(".")[1]) // 1000 for child_id in ids}
    return f"0.{min(set(range(len(used) + 1)) - used) * 1000}"
