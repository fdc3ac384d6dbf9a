"""The editor's sessions, from the ledger: new, load, resume, fork, list, close and delete."""

import asyncio
import base64
import os
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from sidecar.base import folders
from sidecar.base.errors import ConfigError, LedgerError, Refused
from sidecar.base.files import remove_tree
from sidecar.base.jsonio import Json, as_text
from sidecar.child.failover import Breakers
from sidecar.config.loading import for_folder
from sidecar.editor import frames
from sidecar.editor.owner import Opening, SessionOwner
from sidecar.editor.replay import replayed
from sidecar.editor.session import EditorSession
from sidecar.history import locks
from sidecar.history.rows import SessionRow
from sidecar.history.store import deletion
from sidecar.pool.pool import SharedServices
from sidecar.session.links import LeadLinks
from sidecar.wire.peer import NOT_FOUND, Peer, RpcError, when_answered
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import is_open

PAGE_SIZE = 50


def unknown_session(session_id: object) -> RpcError:
    return RpcError(NOT_FOUND, "Unknown or closed session", {"sessionId": session_id})


class Sessions:
    def __init__(self, services: SharedServices, links: LeadLinks, peer: Peer, tasks: TaskGroup) -> None:
        self._services = services
        self._ledger = services.ledger
        self._links = links
        self._peer = peer
        self._tasks = tasks
        self._owners: dict[str, SessionOwner] = {}
        self._breakers = [(services.config.engines, services.breakers)]
        self.latest_config = services.config
        """That of the folder where a session was last asked for. A login that follows is meant for its lead."""

    def get(self, session_id: object) -> EditorSession | None:
        owner = self._owners.get(as_text(session_id))
        return owner.session if owner and not owner.leaving else None

    def open(self) -> list[EditorSession]:
        return [owner.session for owner in self._owners.values() if owner.session]

    async def new(self, params: Json) -> Json:
        row = SessionRow("editor", str(_roots(params)[0]))
        session = await self._open(row, params, is_new=True)
        return {"sessionId": row.id} | session.state()

    async def resume(self, params: Json) -> Json:
        return (await self._reopen(params)).state()

    async def load(self, params: Json) -> Json:
        session = await self._reopen(params)
        async for session_id, update in replayed(self._ledger, session.session_id, session.capabilities):
            await session.writer.replay(update, session_id)
        return session.state()

    async def fork(self, params: Json) -> Json:
        if params.get("cursorId") is not None:
            raise ConfigError("a session can be forked only at its end; leave cursorId out")
        source = await self._stored(params)
        row = SessionRow("editor", str(_roots(params)[0]), title=source.title, settings=source.settings)
        session = await self._open(row, params, is_new=True, fork_of=source.id)
        return {"sessionId": row.id} | session.state()

    async def listing(self, params: Json) -> Json:
        cwd = params.get("cwd")
        if cwd is not None and not (isinstance(cwd, str) and os.path.isabs(cwd) and cwd.isprintable()):
            raise ConfigError("cwd must be an absolute path")
        before = _position(params.get("cursor"))
        folder = cwd and os.path.abspath(cwd)
        rows = await self._ledger.read(
            lambda store: store.sessions(PAGE_SIZE + 1, "editor", folder, before, empty=False)
        )
        page = [
            frames.session_info(
                row.id, folder or row.cwd, row.title, datetime.fromtimestamp(row.updated, UTC).isoformat()
            )
            for row in rows[:PAGE_SIZE]
        ]
        return {"sessions": page} | ({"nextCursor": _cursor(rows[PAGE_SIZE - 1])} if len(rows) > PAGE_SIZE else {})

    async def close(self, params: Json) -> Json:
        if owner := self._owners.get(as_text(params.get("sessionId"))):
            owner.end()
            await owner.ended.wait()
        return {}

    async def delete(self, params: Json) -> Json:
        try:
            session_id = (await self._stored(params)).id
        except RpcError:
            return {}
        await self._refuse_unapplied(session_id)
        await self.close(params)
        with locks.owning(self._ledger.folder, session_id):
            await self._refuse_unapplied(session_id)  # a child may have got its worktree meanwhile
            self._ledger.write(*deletion(session_id))
            if not await self._ledger.flush(may_hurry=False):
                refusal = self._ledger.refusal
                raise LedgerError(f"the session is closed, but has not been removed yet: {refusal}. It is tried again")
            await anyio.to_thread.run_sync(remove_tree, WorkspaceManager(self._ledger.folder).engine_states(session_id))
            locks.forget(self._ledger.folder, session_id)
        return {}

    async def _refuse_unapplied(self, session_id: str) -> None:
        records = await self._ledger.read(lambda store: store.records(session_id))
        if kept := [record.id for record in records if is_open(record.worktree, with_work=True)]:
            raise Refused(
                f"this session has unapplied work; first run `acp-sidecar apply` or `discard` on {', '.join(kept)}"
            )

    def end_all(self) -> list[asyncio.Event]:
        for owner in self._owners.values():
            owner.end()
        return [owner.ended for owner in self._owners.values()]

    async def _stored(self, params: Json) -> SessionRow:
        if not isinstance(session_id := params.get("sessionId"), str):
            raise ConfigError("sessionId is missing")
        row = None
        if session_id.isascii():
            row = await self._ledger.read(lambda store: store.session(session_id))
        if row is None or row.kind != "editor":
            raise unknown_session(session_id)
        return row

    async def _reopen(self, params: Json) -> EditorSession:
        row = await self._stored(params)
        cwd = str(_roots(params)[0])
        while owner := self._owners.get(row.id):
            if not owner.leaving:
                session = await asyncio.shield(owner.opened)
                when_answered(session.shown_again)
                return session
            await owner.ended.wait()
            row = await self._stored(params)  # it may have been changed or deleted meanwhile
        row.cwd = cwd
        session = await self._open(row, params, is_new=False)
        when_answered(session.repeat_commands)
        return session

    def _services_in(self, folder: str) -> SharedServices:
        """An engine that fails as one folder has set it up, say with another account, may work in the others."""
        config = for_folder(self._services.config, folder)
        breakers = next((each for engines, each in self._breakers if engines == config.engines), None)
        if breakers is None:
            self._breakers.append((config.engines, breakers := Breakers()))
        return replace(self._services, config=config, breakers=breakers)

    async def _open(self, row: SessionRow, params: Json, *, is_new: bool, fork_of: str | None = None) -> EditorSession:
        own = {key: value for key, value in params.items() if key != "sessionId"}
        services = self._services_in(row.cwd)
        self.latest_config = services.config
        owner = SessionOwner(services, self._links, self._peer, Opening(row, _roots(params), own, is_new, fork_of))
        self._owners[row.id] = owner
        self._tasks.start_soon(owner.run, lambda: self._owners.pop(row.id))
        try:
            session = await asyncio.shield(owner.opened)
        except BaseException:
            owner.end()
            raise
        when_answered(session.announced)
        return session


def _roots(params: Json) -> tuple[Path, ...]:
    more = params.get("additionalDirectories") or []
    if isinstance(more, list):
        paths = [params.get("cwd"), *more]
    else:
        paths = [None]
    if not all(isinstance(path, str) and os.path.isabs(path) for path in paths):
        raise ConfigError("cwd and additionalDirectories must be absolute paths")
    if not isinstance(params.get("mcpServers", []), list):
        raise ConfigError("mcpServers must be a list")
    return tuple(folders.project_folder(str(path)) for path in paths)


def _cursor(row: SessionRow) -> str:
    return base64.urlsafe_b64encode(f"{row.updated!r} {row.id}".encode()).decode()


def _position(cursor: object) -> tuple[float, str] | None:
    if cursor is None:
        return None
    try:
        updated, session_id = base64.urlsafe_b64decode(as_text(cursor)).decode().split(" ")
        return float(updated), session_id
    except ValueError:
        raise ConfigError("that cursor is not one that session/list gave") from None
