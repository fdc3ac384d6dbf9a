"""One attempt of a child on a far side: its files go there, and its work comes home."""

from collections.abc import AsyncIterator, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import anyio

from sidecar.base import awake
from sidecar.base.errors import AcpUnavailable, Refused, SidecarError, explained
from sidecar.base.jsonio import Json
from sidecar.base.tasks import task_group
from sidecar.base.text import listed, one_line
from sidecar.base.view import View
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.models import Config
from sidecar.environments import transfer
from sidecar.environments.far import Far, as_sent, words_in
from sidecar.environments.stream import Lost
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy
from sidecar.sandbox import Confinement, Egress, Jail
from sidecar.workspaces.blobs import File
from sidecar.workspaces.changes import snapshot_of
from sidecar.workspaces.layout.layout import Layout
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
_HOME_EVERY_S, _LAST_TRIP_S = 3, 600
_BRIEFING = (
    "You are in a copy of the user's project on another machine, without its git history and its ignored files. Your "
    "changes to files that git would track go back to the user, and all else is thrown away when you have answered."
)


@dataclass
class FarSandbox:
    """Stands for the sandbox that the worker holds."""

    name: str = "the far side's"
    overlays: None = None

    async def nests(self) -> bool:
        return False

    def confine(self, terms: Confinement, egress: Egress, scratch: Path) -> AbstractAsyncContextManager[Jail]:
        raise RuntimeError("nothing of a far child runs here")


class Visit:
    place: Layout
    sandbox: FarSandbox | None

    def __init__(self, far: Far, worktree: Worktree) -> None:
        self.far, self._worktree = far, worktree
        self._base: dict[str, File] = {}
        self._home: transfer.Files = {}
        self._room, self._turn = float(transfer.MOST_BYTES), anyio.Lock()
        self.stays_there: list[str] = []
        self.failure = ""
        """Why some of its work may not have come home."""

    async def _open(self, terms: Json, fence: Fence) -> None:
        worktree, ask = self._worktree, self.far.stream.request
        self._base = await _run(transfer.base_of, worktree)
        self._home = {name: change.new for name, change in (await _run(snapshot_of, worktree)).all_changes.items()}
        names = {file.blob: name for name, file in self._base.items()}
        blobs = {*names, *(file.blob for file in self._home.values() if file)}

        def chunks_of(blob: str) -> Iterator[bytes]:
            return transfer.chunks_in(worktree.base, names[blob]) if blob in names else worktree.store.chunks(blob)

        lacking = (await ask("offer", blobs=sorted(blobs))).get("lacking")
        wanted = (
            blobs.intersection(each for each in lacking if isinstance(each, str)) if isinstance(lacking, list) else ()
        )
        pieces = transfer.batches(sorted(wanted), chunks_of)
        while batch := await _run(next, pieces, None):
            await ask("take", batch=batch)
        meta, files = worktree.meta, {"base": transfer.spelled(self._base), "changes": transfer.spelled(self._home)}
        where: Json = {"id": worktree.folder.name, "name": worktree.project.name, "prefix": meta.prefix}
        where |= {"protected": meta.protected, "fenced": meta.fenced}
        where |= {"forwarded": self.far.environment.forward_env}
        facts = await ask("open", **terms, **files, **where, setup=self.far.environment.setup)
        paths = {
            key: tuple(map(Path, words_in(facts.get(key)))) for key in ("roots", "readable", "hidden", "read_only")
        }
        if not paths["roots"]:
            raise Lost(f"The environment {self.far.name} named no working folder")
        there = Fence(
            roots=paths["roots"],
            readable=paths["readable"],
            hidden=paths["hidden"],
            read_only=paths["read_only"],
            read_only_names=fence.read_only_names,
            hidden_patterns=fence.hidden_patterns,
            view=View(far=True),
        )
        self.place = Layout(
            there,
            _BRIEFING,
            [*meta.notes, *(f"On {self.far.name}: {each}" for each in words_in(facts.get("notes"))[:10])],
        )
        self.sandbox = FarSandbox() if facts.get("sandboxed") is True else None

    async def bring_home(self) -> None:
        """Raises a SidecarError. What had come before stays, whatever is wrong with this."""
        ask, worktree = self.far.stream.request, self._worktree
        async with self._turn:
            told = await ask("work")
            files, self.stays_there = await _run(transfer.checked, told.get("files")), words_in(told.get("others"))
            if len(files) > transfer.MOST_FILES:
                raise Refused(f"it changed more than {transfer.MOST_FILES:,} files")
            if files == self._home:
                return
            intake = await _run(
                transfer.Intake, worktree.store, (each.blob for each in files.values() if each), self._room
            )
            await ask("give", blobs=intake.lacking)
            while not intake.whole:
                await _run(intake.take, (await ask("more")).get("batch"))
                self._room = intake.room
            await _run(transfer.keep_work, worktree, self._base, files)
            self._home = files

    async def check(self, command: str, *, is_users: bool) -> Json:
        return await self.far.stream.request("check", command=command, is_users=is_users)

    async def _keep_bringing(self) -> None:
        """So that a lost stream costs only the last seconds."""
        while not self.far.stream.ended.is_set():
            await anyio.sleep(_HOME_EVERY_S)
            with suppress(SidecarError, OSError):  # a file may be half written; the last trip says what is really wrong
                await self.bring_home()

    async def _leave(self) -> None:
        kept = "What had come home before is kept; `send` lets the child go on."
        try:
            with awake.fail_after(_LAST_TRIP_S):
                await self.bring_home()
                await self.far.stream.request("leave")
        except Lost:
            self.failure = f"{await self.far.lost()} {kept}"
        except (SidecarError, OSError) as error:
            cause = one_line(explained(error)) or "it took too long"
            self.failure = f"Its latest work could not be taken from {self.far.name}: {cause}. {kept}"
        if self.stays_there:
            self.place.notes.append(f"Ignored or protected files do not come home: {listed(self.stays_there)}.")


def terms_for(child_id: str, spec: AcpEngineSpec, policy: Policy, model: str | None, config: Config) -> Json:
    """What a worker needs to know of a child."""
    settings = {"limits": config.limits.model_dump(), "children": {"check_timeout_s": config.children.check_timeout_s}}
    return {
        "child_id": child_id,
        "engine": as_sent(spec),
        "policy": policy.model_dump(mode="json"),
        "model": model,
        "settings": settings,
    }


@asynccontextmanager
async def visiting(far: Far, worktree: Worktree, terms: Json, fence: Fence) -> AsyncIterator[Visit]:
    """`fence` is what the child would have here."""
    visit = Visit(far, worktree)
    with worktree.claimed():
        worktree.reload()
        worktree.require_files()
        worktree.mark_touched()
        try:
            await visit._open(terms, fence)
        except Lost:
            raise await far.lost() from None
        except AcpUnavailable as error:
            raise AcpUnavailable(f"On {far.name}: {error}", error.error_class) from None
        try:
            async with task_group() as tasks:
                tasks.start_soon(visit._keep_bringing)
                yield visit
                tasks.cancel_scope.cancel()
        finally:
            with anyio.CancelScope(shield=True):
                await visit._leave()
