"""`acp-sidecar mcp`: the tools for an agent that we do not run, and so can neither prompt nor watch."""

import time
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, suppress
from pathlib import Path

import anyio
from anyio.abc import TaskStatus

from sidecar.base import awake
from sidecar.base.errors import LedgerError
from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.base.tasks import task_group
from sidecar.base.text import one_line
from sidecar.brief.request import DelegateRequest
from sidecar.events import LEAD, Ask
from sidecar.history.entries import Prompted
from sidecar.history.record import Record
from sidecar.history.rows import RecordRow
from sidecar.permissions.policy import PASSTHROUGH
from sidecar.pool.pool import ChildPool
from sidecar.tools import roots
from sidecar.tools.arguments import understood
from sidecar.tools.restart import id_before_first
from sidecar.tools.retries import Call, Retries
from sidecar.tools.server import Client, McpServer, tool_result
from sidecar.tools.toolbox import Toolbox
from sidecar.wire.channel import Sink, Source
from sidecar.wire.peer import RpcError

WAIT_S = 25
QUIET_S = 300
"""The user's messages cannot be seen from here, so a pause this long with no child running stands for one."""
_ROOTS_S = 10
PoolOpener = Callable[[Path], AbstractAsyncContextManager[ChildPool]]


def _shows_forms(client: Client) -> bool:
    modes = client.capabilities.get("elicitation")
    return modes is not None and ("form" in as_object(modes) or "url" not in as_object(modes))


def _forks(given: Json) -> bool:
    context = given.get("context") or ("fork" if given.get("fork_turns") else "fresh")
    return str(context).strip().lower() == "fork"


class StandaloneServer(McpServer):
    can_be_prompted = False

    def __init__(self, pool: ChildPool, pool_in: PoolOpener | None = None) -> None:
        """`pool_in` opens the pool to use instead, if the project turns out to be in another folder."""
        self._pool_in = pool_in
        self._client = Client()
        self._moving = anyio.Lock()
        self._served = anyio.Event()
        self._use(pool)

    def _use(self, pool: ChildPool) -> None:
        super().__init__(Toolbox(pool, LEAD, WAIT_S, flushes=False))
        pool.context.nobody_to_ask = (
            "start `acp-sidecar mcp` with --allow-policy and that policy's name (edit, for apply)"
        )
        pool.context.when_denied = (
            "This client cannot show questions, so whatever needed the user's yes was refused. To allow more, "
            "start `acp-sidecar mcp` with --child-policy or --allow-policy and a wider policy."
        )
        pool.mailbox(
            LEAD
        ).open_round()  # its rounds cannot be seen, so a result is delivered once a call has returned it
        self._restarted = pool.context.lead_record is not None
        self._warnings = list(pool.ledger.trouble)
        pool.ledger.listeners.append(self._warnings.append)

    async def serve(self, source: Source, sink: Sink) -> None:
        async with task_group() as self._tasks:
            self._retries = Retries(self._tasks)
            try:
                await super().serve(source, sink)
            finally:
                self._served.set()
                self._retries.close()

    def meet(self, client: Client) -> None:
        self._client = client
        engine = self.pool.config.engines.get(self._engine_of_client())
        self.toolbox.wait_s = engine.wait_s if engine else WAIT_S
        if _shows_forms(client):
            self.pool.context.ask = self._elicit

    def _engine_of_client(self) -> str:
        """Claude's desktop app, `claude-ai`, is not Claude Code, and gives up on a call after a minute."""
        said = self._client.name.lower()
        return next((name for name in self.pool.config.engines if name in said and said != "claude-ai"), "")

    async def _request(self, method: str, params: Json) -> Json:
        """Of the client. The result is empty if it fails."""
        if not self._client.takes_requests:
            return await self._retries.request(method, params)
        try:
            return as_object(await self.peer.request(method, params))
        except (RpcError, ConnectionError):
            return {}

    async def _move_to_project(self) -> None:
        """Some clients start their servers in the home folder, and name the project only as a root."""
        async with self._moving:
            if self._pool_in is None or self._client.capabilities.get("roots") is None:
                return
            cwd = self.pool.context.roots[0]
            if not await anyio.to_thread.run_sync(roots.is_project, cwd):
                listed = {}
                with awake.move_on_after(_ROOTS_S):
                    listed = await self._request("roots/list", {})
                if root := await anyio.to_thread.run_sync(roots.root_to_move_to, cwd, listed):
                    self._use(await self._tasks.start(self._hold, self._pool_in(root)))
                    self.meet(self._client)
            self._pool_in = None

    async def _hold(self, opening: AbstractAsyncContextManager[ChildPool], task_status: TaskStatus[ChildPool]) -> None:
        async with opening as pool:
            task_status.started(pool)
            await self._served.wait()

    async def list_tools(self) -> Json:
        if self._client.takes_requests:  # any other can be asked only in a call
            await self._move_to_project()
        return await super().list_tools()

    async def call_tool(self, params: Json) -> Json:
        async def work(call: Call | None) -> Json:
            await self._move_to_project()
            result, failed = await self.call(as_text(params.get("name")), as_object(params.get("arguments")))
            # Nothing was awaited since the offers, so all are this call's.
            self.pool.mailbox(LEAD).end_offers(delivered=call is None or not call.is_parked)
            return tool_result(result, failed)

        if self._client.takes_requests:
            return await work(None)
        can_ask = _shows_forms(self._client) or self._client.capabilities.get("roots") is not None
        return await self._retries.answer(params, work, can_ask=can_ask)

    async def call(self, name: str, arguments: Json) -> tuple[Json, bool]:
        pool = self.pool
        if name == "delegate" and _forks(understood(DelegateRequest, arguments)):
            return {"error": "this server cannot see your conversation, so it cannot fork it; put it in `task`"}, True
        if name == "delegate" and pool.context.lead_record is None:
            session = pool.context.session
            with suppress(LedgerError):
                pool.reserve_ids(await pool.ledger.read(lambda store: id_before_first(store, session)))
        if name in ("delegate", "send"):
            self._note_epoch()
        result, failed = await super().call(name, arguments)
        if riders := pool.mailbox(LEAD).offer_all():
            result["finished"] = [*result.get("finished", ()), *riders]
        pool.ledger.commit_now()  # as offered: after a kill they may come again, but marked
        if self._warnings:
            result["warnings"] = self._warnings[-10:]
            self._warnings.clear()
        return result, failed

    def _note_epoch(self) -> None:
        pool = self.pool
        context = self.pool.context
        context.session.updated = time.time()
        if context.lead_record is None:
            client = self._engine_of_client() or one_line(self._client.name, 60) or "mcp"
            context.session.title = f"Delegations from {client}"
            row = RecordRow(context.session.id, LEAD, client, PASSTHROUGH)
            context.lead_record = Record.new(pool.ledger, row)
        elif self._restarted or pool.idle_s > QUIET_S:
            self._restarted = False
            context.lead_record.append(Prompted(origin="user", blocks=[]))
            pool.new_epoch()

    async def _elicit(self, ask: Ask) -> bool:
        data = "".join(
            f"\n\n{caption}:\n" + "".join(f"> {line}\n" for line in text.splitlines()) for caption, text in ask.data()
        )
        params = {
            "message": f"{ask.question}. Allow it?{data}",
            "requestedSchema": {"type": "object", "properties": {}},
        }
        return (await self._request("elicitation/create", params)).get("action") == "accept"
