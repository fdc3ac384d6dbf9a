"""Keeping a worktree here and its copy on another machine alike."""

from collections.abc import Callable, Iterable, Iterator

import anyio

from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.base.text import listed
from sidecar.environments.remote import transfer
from sidecar.environments.remote.connection import Connection, words_in
from sidecar.workspaces.blobs import File
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_MOST_BYTES_MEANWHILE = 256 << 20


class RemoteFiles:
    def __init__(self, connection: Connection, worktree: Worktree) -> None:
        self._connection = connection
        self._worktree = worktree
        self._base: dict[str, File] = {}
        self._pulled: transfer.Files = {}
        self._room_meanwhile = float(_MOST_BYTES_MEANWHILE)
        self._pulling = anyio.Lock()
        self._pushing = anyio.Lock()
        self.left_there: list[str] = []
        """The ignored and protected files that the agent has written."""
        self.too_large: list[str] = []

    async def _look(self) -> None:
        self._base = await _run(transfer.base_of, self._worktree)
        snapshot = await _run(snapshot_of, self._worktree)
        self._pulled = {name: change.new for name, change in snapshot.all_changes.items()}

    async def push_worktree(self) -> Json:
        """Send the contents that the other side lacks. Returns the lists of files for its `open`."""
        worktree = self._worktree
        await self._look()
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

    async def pull_small_files(self) -> None:
        """While the agent works. Each version of a growing log would be sent and stored, so this has its bounds."""
        async with self._pulling:
            if self._room_meanwhile > 0:
                self._room_meanwhile -= await self._pull(small_only=True)

    async def pull(self) -> None:
        """Raises a SidecarError. What had come before stays, whatever is wrong with this."""
        async with self._pulling:
            await self._pull(small_only=False)

    async def _pull(self, *, small_only: bool) -> float:
        """Returns how many bytes came."""
        request = self._connection.request
        told = await request("work", small_only=small_only)
        files = await _run(transfer.checked, told.get("files"))
        self.left_there = words_in(told.get("others"))
        self.too_large = words_in(told.get("too_large"))
        if len(files) > transfer.MOST_FILES:
            raise Refused(f"it changed more than {transfer.MOST_FILES:,} files")
        if files == self._pulled:
            return 0
        blobs = [file.blob for file in files.values() if file]
        intake = await _run(transfer.Intake, self._worktree.store, blobs, transfer.MOST_BYTES)
        await request("give", blobs=intake.lacking)
        while not intake.whole:
            await _run(intake.take, (await request("more")).get("batch"))
        await _run(transfer.keep_work, self._worktree, self._base, files)
        self._pulled = files
        return transfer.MOST_BYTES - intake.room

    async def fetch(self) -> list[str]:
        """The work of a turn whose connection was lost. The caller has claimed the worktree. Returns notes."""
        worktree = self._worktree
        name = self._connection.name
        if (turn := worktree.unfetched) is None:
            return []
        told = await self._connection.request("reopen", id=worktree.folder.name, turn=turn.id)
        if told.get("found") is not True:
            worktree.mark_unfetched(None)
            return [f"{name} no longer has the files of the turn that was cut off, so its last changes may be missing."]
        await self._look()
        before = self._pulled
        try:
            await self.pull()
        except Refused as error:  # it would be refused each time
            worktree.mark_unfetched(None)
            await self._connection.request("leave", keep=True)
            return [f"The work of the turn that was cut off could not be taken from {name}: {error}."]
        if self._pulled != before:
            worktree.meta.state = "open"  # what had come before may have been applied
            worktree.mark_touched()
        worktree.mark_unfetched(None)
        await self._connection.request("leave", keep=False)
        return self.notes()

    def notes(self) -> list[str]:
        """On what the latest pull has left behind."""
        notes = []
        if self.too_large:
            limit = f"{transfer.MOST_BYTES >> 20} MiB"
            notes.append(
                f"These would take its changes past {limit}, and are not brought back: {listed(self.too_large)}."
            )
        if self.left_there:
            notes.append(f"Ignored or protected files are not brought back: {listed(self.left_there)}.")
        return notes
