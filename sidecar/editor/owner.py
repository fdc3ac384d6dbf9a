"""The life of one open session: its lock, its pool and its lead, held by a task of their own."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import anyio

from sidecar.base import log
from sidecar.base.errors import AcpUnavailable, ConfigError, Refused
from sidecar.base.jsonio import Json, as_objects
from sidecar.base.tasks import task_group
from sidecar.child.context import SessionContext
from sidecar.child.failover import class_of_start, with_failover
from sidecar.control.server import reachable_pool
from sidecar.editor.session import EditorSession
from sidecar.events import LEAD
from sidecar.history import locks
from sidecar.history.entries import Delegated
from sidecar.history.record import Record, parsed
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import deletion
from sidecar.permissions.policy import PASSTHROUGH
from sidecar.pool.pool import SharedServices
from sidecar.sandbox.placeholders import remove_abandoned
from sidecar.session.detached import follow_detached
from sidecar.session.links import LeadLinks, default_lead
from sidecar.wire.peer import LOGIN_NEEDED, Peer, RpcError


@dataclass(frozen=True)
class Opening:
    row: SessionRow
    roots: tuple[Path, ...]
    params: Json
    is_new: bool
    fork_of: str | None = None


class SessionOwner:
    def __init__(self, services: SharedServices, links: LeadLinks, peer: Peer, opening: Opening) -> None:
        self._services = services
        self._links = links
        self._peer = peer
        self._opening = opening
        self._config = services.config
        self._ledger = services.ledger
        self._starting = anyio.CancelScope()
        self.opened: asyncio.Future[EditorSession] = asyncio.get_running_loop().create_future()
        self.session: EditorSession | None = None
        self.leaving = False
        self.ended = asyncio.Event()

    def end(self) -> None:
        self.leaving = True
        self._starting.cancel()
        if self.session:
            self.session.leave()
            self.session.conversation.close()

    async def run(self, forget: Callable[[], object]) -> None:
        """It never raises: one session's fault must not reach the others."""
        row = self._opening.row
        config = self._config
        failure = None
        policy = row.settings.get("child_policy", "")
        context = SessionContext(
            row, self._opening.roots, policy if policy in config.policies else config.children.policy
        )
        context.editor_servers = as_objects(self._opening.params.get("mcpServers"))
        try:
            with locks.owning(self._ledger.folder, row.id):
                async with reachable_pool(self._services, context) as pool:
                    record, native_id = await self._lead_record()
                    await self._live(
                        EditorSession(self._peer, self._links, pool, record, self._opening.params), native_id
                    )
                await self._ledger.flush(may_hurry=False)  # before another sidecar may take the session
        except Exception as error:
            failure = error
            if self.opened.done():
                log.survived("a session failed", session=row.id)
        finally:
            if not self.opened.done():
                if self._opening.is_new:
                    self._ledger.write(*deletion(row.id))
                    locks.forget(self._ledger.folder, row.id)
                self.opened.set_exception(failure or Refused("the session was closed while it opened"))
                self.opened.exception()  # its opener may be gone
            forget()
            self.ended.set()

    async def _live(self, session: EditorSession, fork_of: str | None) -> None:
        ledger = self._ledger
        pool = session.pool
        ledger.listeners.append(session.warn)
        try:
            with self._starting:
                await self._start_lead(session, fork_of)
                await pool.restore()
                await session.announcements.recall()
                await anyio.to_thread.run_sync(remove_abandoned, pool.context.roots)
                ledger.save(pool.context.session)
                await ledger.flush()
            if not self.leaving:
                for message in ledger.trouble:
                    session.warn(message)
                self.session = session
                self.opened.set_result(session)
                self._links.release_idle(self._config)
                async with task_group() as following:
                    following.start_soon(follow_detached, pool, session.announcements.add, following)
                    await session.conversation.run()
                    following.cancel_scope.cancel()
                ledger.save(pool.context.session)  # in case the ledger has been replaced meanwhile
        finally:
            ledger.listeners.remove(session.warn)
            with anyio.CancelScope(shield=True):
                async with anyio.create_task_group() as closing:
                    closing.start_soon(session.lead.close)
                    closing.start_soon(pool.stop, pool.running())
            self._links.release_idle(self._config)

    async def _start_lead(self, session: EditorSession, fork_of: str | None) -> None:
        """A new session needs its lead. An old one opens without, so that its history can be read and handed over."""
        row = session.lead.record.row
        is_new = self._opening.is_new

        async def attempt(engine: str, shunned: bool) -> tuple[Exception | None, str | None]:
            try:
                await session.lead.ready(fork_of)
            except (AcpUnavailable, ConfigError, RpcError) as error:
                if isinstance(error, RpcError) and (is_new or error.code == LOGIN_NEEDED):
                    raise  # the editor acts on its code
                return error, class_of_start(error) if is_new else "not_started"
            return None, "not_started"  # only an answer shows that an engine is well

        async def switch(engine: str, _: Exception | None) -> None:
            nonlocal fork_of
            session.warn(f"{row.engine} cannot start, so {engine} is the lead.")
            row.engine = engine
            fork_of = None

        if error := await with_failover(self._config, self._services.breakers, row.engine, attempt, switch):
            if is_new:
                raise error
            session.warn(f"{error} Type /lead ENGINE to carry on with another agent.")

    async def _lead_record(self) -> tuple[Record, str | None]:
        """The lead's record, and for a fork the engine's id of the session to copy."""
        ledger = self._ledger
        row = self._opening.row
        fork_of = self._opening.fork_of
        policy = self._config.lead.policy
        fresh = self._opening.is_new and not fork_of
        earlier = []
        if not fresh:
            earlier = await ledger.read(lambda store: store.records(fork_of or row.id, LEAD))
        if not earlier:
            return Record(ledger, RecordRow(row.id, LEAD, default_lead(self._config), policy)), None
        last = earlier[-1]
        if policy != PASSTHROUGH:  # else it keeps the one that it had: reopening never loosens a policy unasked
            last.policy = policy
        if not fork_of:
            return await Record.reopen(ledger, last), None
        copy = await Record.copy_of(ledger, earlier, RecordRow(row.id, LEAD, last.engine, last.policy))
        children = await ledger.read(lambda store: parsed(store.entries(copy.row.id, only="child")))
        row.settings["ids_taken"] = [
            each.entry.outcome.child_id for each in children if isinstance(each.entry, Delegated)
        ]
        record = await Record.reopen(ledger, copy.row)
        return record, last.native_id if record.seq == copy.seq else None  # an engine cannot fork in mid-turn
