"""Keeping a worktree here and its copy on another machine alike."""

from collections.abc import Callable, Iterable, Iterator

import anyio

from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.environments.remote import transfer
from sidecar.environments.remote.connection import Connection, words_in
from sidecar.workspaces.blobs import File
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


class RemoteFiles:
    def __init__(self, connection: Connection, worktree: Worktree) -> None:
        self._connection = connection
        self._worktree = worktree
        self._base: dict[str, File] = {}
        self._pulled: transfer.Files = {}
        self._room = float(transfer.MOST_BYTES)
        self._pulling = anyio.Lock()
        self._pushing = anyio.Lock()
        self.left_there: list[str] = []
        """The ignored and protected files that the agent has written."""

    async def push_worktree(self) -> Json:
        """Send the contents that the other side lacks. Returns the lists of files for its `open`."""
        worktree = self._worktree
        self._base = await _run(transfer.base_of, worktree)
        snapshot = await _run(snapshot_of, worktree)
        self._pulled = {name: change.new for name, change in snapshot.all_changes.items()}
        inherited = worktree.inherited()
        names = {file.blob: name for name, file in self._base.items() if name not in inherited}

        def chunks_of(blob: str) -> Iterator[bytes]:
            if blob in names:
                return transfer.chunks_in(worktree.base, names[blob])
            return worktree.store.chunks(blob)

        await self._push([*self._base.values(), *self._pulled.values()], chunks_of)
        return {"base": transfer.spelled(self._base), "changes": transfer.spelled(self._pulled)}

    async def push_snapshot(self, snapshot: Snapshot) -> Json:
        """The same, for its `run`."""
        files = {name: change.new for name, change in snapshot.changes.items()}
        await self._push(files.values(), self._worktree.store.chunks)
        return transfer.spelled(files)

    async def _push(self, files: Iterable[File | None], chunks_of: Callable[[str], Iterable[bytes]]) -> None:
        blobs = {file.blob for file in files if file}
        async with self._pushing:
            lacking = (await self._connection.request("offer", blobs=sorted(blobs))).get("lacking")
            if not isinstance(lacking, list):
                return
            pieces = transfer.batches(sorted(blobs.intersection(map(str, lacking))), chunks_of)
            while batch := await _run(next, pieces, None):
                await self._connection.request("take", batch=batch)

    async def pull(self) -> None:
        """Raises a SidecarError. What had come before stays, whatever is wrong with this."""
        request = self._connection.request
        async with self._pulling:
            told = await request("work")
            files = await _run(transfer.checked, told.get("files"))
            self.left_there = words_in(told.get("others"))
            if len(files) > transfer.MOST_FILES:
                raise Refused(f"it changed more than {transfer.MOST_FILES:,} files")
            if files == self._pulled:
                return
            blobs = [file.blob for file in files.values() if file]
            intake = await _run(transfer.Intake, self._worktree.store, blobs, self._room)
            await request("give", blobs=intake.lacking)
            while not intake.whole:
                await _run(intake.take, (await request("more")).get("batch"))
                self._room = intake.room
            await _run(transfer.keep_work, self._worktree, self._base, files)
            self._pulled = files
