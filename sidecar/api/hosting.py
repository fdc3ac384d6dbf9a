"""A pool with no editor above it, for programs and for the command line."""

import inspect
import math
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path

import anyio

from sidecar.agents.spec import Asker
from sidecar.agents.tool_bridge import AcpToolBridge, called, hosts_code
from sidecar.base import log
from sidecar.base.errors import LedgerError
from sidecar.base.tasks import task_group
from sidecar.child.context import SessionContext
from sidecar.config.models import Config
from sidecar.control.server import reachable_pool
from sidecar.control.waiters import Waiters
from sidecar.events import LEAD, Ask, ChildEvent
from sidecar.history import locks
from sidecar.history.ledger import Ledger, open_ledger
from sidecar.history.record import Record
from sidecar.history.rows import SessionKind, SessionRow
from sidecar.history.store import Store, deletion
from sidecar.pool.pool import ChildPool, SharedServices
from sidecar.tools.hub import issue_tools

OnEvent = Callable[[ChildEvent], object]
OnAsk = Callable[[Ask], bool | Awaitable[bool]]


@asynccontextmanager
async def hosted_pool(
    config: Config,
    kind: SessionKind,
    cwd: Path,
    state: Path | None,
    *,
    on_event: OnEvent | None = None,
    on_ask: OnAsk | None = None,
    tool_bridge: AcpToolBridge | None = None,
    tell: Callable[[str], None] = log.notice,
    take_up: Callable[[Store], list[str]] | None = None,
    waiters: Waiters | None = None,
) -> AsyncIterator[ChildPool]:
    """A new session and its pool. With no `state` folder nothing is stored. `tell` hears of the ledger's trouble.

    `take_up` names stored sessions, of which the first that nobody owns is opened instead.
    """
    session = SessionRow(kind, str(cwd))
    context = SessionContext(
        session, (cwd,), config.children.policy, ask=_asker(on_ask), tool_bridge=tool_bridge, tell=tell
    )
    context.takes_questions = kind == "mcp" or on_ask is not None
    async with open_ledger(state, tell) as ledger, _in_order(on_event) as listener:
        with ExitStack() as ownership:
            if stored := take_up and await _first_free(ledger, take_up, ownership):
                session = stored
                context.session = session
            else:
                ownership.enter_context(locks.owning(ledger.folder, session.id))
            pool = None
            try:
                async with reachable_pool(SharedServices(config, ledger, issue_tools), context, waiters) as pool:
                    if stored:
                        leads = await ledger.read(lambda store: store.records(session.id, LEAD))
                        context.lead_record = await Record.reopen(ledger, leads[-1]) if leads else None
                        await pool.restore()
                    pool.listeners.append(listener)
                    yield pool
            finally:
                if pool and not (stored or not pool.is_empty or context.lead_record):
                    ledger.write(*deletion(session.id))
                with anyio.CancelScope(shield=True):
                    await ledger.flush()
                locks.forget(ledger.folder, session.id)  # few are opened again, and they make a new one


async def _first_free(ledger: Ledger, take_up: Callable[[Store], list[str]], ownership: ExitStack) -> SessionRow | None:
    with suppress(LedgerError):  # a ledger that cannot be read keeps nobody from working
        for session_id in await ledger.read(take_up):
            with suppress(locks.Busy):
                ownership.enter_context(locks.owning(ledger.folder, session_id))
                return await ledger.read(partial(Store.session, session_id=session_id))
    return None


def _asker(on_ask: OnAsk | None) -> Asker | None:
    async def ask(question: Ask) -> bool:
        assert on_ask
        return await called(on_ask, question) is True

    return ask if on_ask else None


@asynccontextmanager
async def _in_order(on_event: OnEvent | None) -> AsyncIterator[Callable[[ChildEvent], None]]:
    """A plain callback is called at once. An async one is awaited event by event, while the children go on."""

    async def await_each() -> None:
        async for call in pending:
            try:
                with hosts_code():
                    await call
            except Exception:
                log.survived("on_event failed")

    def listener(event: ChildEvent) -> None:
        if on_event and inspect.isawaitable(result := on_event(event)):
            queue.send_nowait(result)

    queue, pending = anyio.create_memory_object_stream[Awaitable[object]](math.inf)
    with pending:
        try:
            async with task_group() as tasks:
                tasks.start_soon(await_each)
                with queue:
                    yield listener
        finally:  # cancelled: Python would warn of each call that is left
            for _ in range(pending.statistics().current_buffer_used):
                if inspect.iscoroutine(call := pending.receive_nowait()):
                    call.close()
