"""An open session's ear for the user's shell."""

import asyncio
import hmac
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager

import anyio
from anyio.abc import ByteStream

from sidecar.base import awake, log
from sidecar.base.errors import Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.child.context import SessionContext
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.control import address
from sidecar.control.address import Line
from sidecar.events import LEAD, AcpOutcome, ChildEvent, FinalEvent
from sidecar.pool.pool import ChildPool, SharedServices, open_pool
from sidecar.wire.sockets import accepting
from sidecar.workspaces.metadata import is_open

_TOKEN_S = 10
_LAST_WORDS_S = 0.5


@asynccontextmanager
async def reachable_pool(services: SharedServices, context: SessionContext) -> AsyncIterator[ChildPool]:
    """As `open_pool`, for a session that the caller owns. One that is not stored cannot be reached."""
    config = services.config
    if file := next((str(each) for each in config.files if str(each) not in config.policies), None):
        context.session.settings["config"] = file  # for a follow-up from a shell
    server, state = _Server(), services.ledger.folder
    async with AsyncExitStack() as stack:
        try:
            if state:
                listener = await address.new_listener()
                await stack.enter_async_context(accepting({listener: server.serve}))
                server.token = stack.enter_context(address.published(state, context.session.id, listener))
        except (OSError, SidecarError) as error:
            log.warning("send, stop and watch cannot reach this session", error=error)
        stack.push_async_callback(server.close)
        async with open_pool(services, context) as pool:
            server.pool = pool
            try:
                yield pool
            finally:
                server.takes_work = False


class _Server:
    pool: ChildPool

    def __init__(self) -> None:
        self.token, self.takes_work = "", True
        self._closing = asyncio.Event()
        self._serving: set[asyncio.Event] = set()

    async def close(self) -> None:
        """Whoever waits hears how the children ended."""
        self._closing.set()
        with anyio.move_on_after(_LAST_WORDS_S, shield=True):
            for served in [*self._serving]:
                await served.wait()

    async def serve(self, stream: ByteStream) -> None:
        line = Line(stream)
        with awake.fail_after(_TOKEN_S):
            given = await line.reader.receive_until(b"\n", 100)
        if not (self.token and hmac.compare_digest(given, self.token.encode())):
            return
        request = await line.receive()
        self._serving.add(served := asyncio.Event())
        try:
            await self._answer(request, line)
        except SidecarError as error:
            await line.send({"error": str(error), "exitCode": error.exit_code})
        finally:
            self._serving.remove(served)
            served.set()

    async def _answer(self, request: Json, line: Line) -> None:
        if request["do"] == "watch":
            from sidecar.control.watching import report

            await report(self.pool, line, self._closing)
        elif request["do"] == "stop":
            children = [child for child in self.pool.roster.running() if child.id in request["children"]]
            await self.pool.stop(children)
            await self.pool.services.ledger.flush()
            await line.send({"stopped": [child.id for child in children]})
        elif request["do"] == "send":
            await self._send(await self.pool.roster.find(LEAD, request["child"]), request["text"], line)
        else:
            raise Refused("the sidecar that runs this child is of another version; restart it")

    async def _send(self, child: ChildSupervisor, text: str, line: Line) -> None:
        """It hangs up on a message that comes too late, which the shell then takes through the ledger."""
        pool, outcomes = self.pool, list[AcpOutcome]()

        def listener(event: ChildEvent) -> None:
            if isinstance(event, FinalEvent) and event.child_id == child.id:
                outcomes.append(event.outcome)

        if not self.takes_work or (pool.cancel_pending and pool.context.session.kind == "run"):
            return
        if not child.running:
            pool.new_epoch()
        child = await pool.send(LEAD, child.id, text, by_user=True)
        if not self.takes_work:
            child.stop()
        pool.listeners.append(listener)
        try:
            await line.send({"taken": True})
            while not outcomes:
                if child.state is State.DROPPED:
                    raise Refused(f"child {child.id} could not start; start a new one")
                await pool.changed()
        finally:
            pool.listeners.remove(listener)
        await pool.services.ledger.flush()
        await line.send(
            {"outcome": outcomes[0].model_dump(), "hasWork": is_open(child.record.row.worktree, with_work=True)}
        )
