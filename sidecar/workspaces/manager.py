"""The workspaces of one state folder: making, finding, opening and removing them.

Every session has a shelf and few have a workspace, so the code that makes and applies one is imported where it is used.
"""

import os
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import anyio

from sidecar.base import folders, log
from sidecar.base.errors import AcpUnavailable, Refused
from sidecar.base.files import remove_tree
from sidecar.history.rows import RecordRow, new_id
from sidecar.permissions.fence import Fence
from sidecar.sandbox import Backend
from sidecar.sandbox.caches import package_caches
from sidecar.sandbox.overlays import Mounted, Overlays
from sidecar.workspaces.git import top_of
from sidecar.workspaces.locks import explained, in_turn
from sidecar.workspaces.metadata import FILE_NAME, FOLDER, Description, folder_of
from sidecar.workspaces.scope import fenced_patterns
from sidecar.workspaces.survey import names_below
from sidecar.workspaces.worktree import COPY, FROZEN, LOCKS, InUse, Workspace, identity_of

ENGINE_STATES = "engines"
_SET_ASIDE = "set-aside"
_WORTH_KEEPING = 2000
"""A frozen copy of so many files stays when no workspace uses it, since the next one is made from it."""


@dataclass
class _Opened:
    users: int = 0
    turn: anyio.Lock = field(default_factory=anyio.Lock)
    claim: ExitStack = field(default_factory=ExitStack)
    stack: AsyncExitStack = field(default_factory=AsyncExitStack)
    mounted: Mounted | None = None


class Shelf:
    def __init__(self, state: Path | None) -> None:
        """With no `state` nothing is stored but workspaces, in the usual folder."""
        self.stores = state is not None
        self.state = Path(os.path.realpath(state or folders.state_folder()))
        self.folder = self.state / FOLDER
        self._opened: dict[Path, _Opened] = {}
        self._trying, self._has_layers = anyio.Lock(), False

    async def create(
        self,
        about: Description,
        source: Fence,
        sandbox: Backend | None,
        set_up: Callable[[Workspace], Awaitable[None]] | None,
        parent: Workspace | None,
        start: Workspace | None = None,
    ) -> Workspace:
        """`about` says whose it is. It begins with the files of `start`, or else of `parent`, or else of the user.

        Whatever cuts this short, `leftovers` finds what is left.
        """
        from sidecar.workspaces.apply.recovery import recover
        from sidecar.workspaces.create import creation

        workspace, since, run = (
            Workspace(self.folder / about.record_ids[0], about),
            time.time(),
            anyio.to_thread.run_sync,
        )
        overlays = sandbox and sandbox.overlays
        with explained("no worktree was made"):
            top = origin.project if (origin := start or parent) else await run(top_of, source.roots[0])
            about.project, about.added = str(top), sorted(names_below(top, source.roots[1:], with_top=True))
            about.prefix = next(iter(names_below(top, source.roots[:1])), "")
            about.fenced = about.fenced or fenced_patterns(source, top, origin.about.prefix if origin else about.prefix)
            await run(recover, self.state, log.warning, top)
            for folder in (self.state, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with workspace.claimed():
                try:
                    workspace.folder.mkdir()
                    workspace.save()
                    if origin:
                        origin.require_files()
                    if about.far or (origin and origin.about.far):
                        await run(creation.for_far_child, workspace, source.hidden, since, start, parent)
                    elif origin:
                        await run(partial(creation.from_workspace, workspace, origin, carries_on=bool(start)))
                    else:
                        if overlays and await self._holds_layers(overlays, workspace.folder / "trial"):
                            about.kind = "overlay"
                        await creation.from_project(
                            workspace, source.hidden, set_up, in_place=bool(overlays), since=since
                        )
                    if workspace.about.kind == "overlay":
                        workspace.written.mkdir(parents=True, exist_ok=True)
                    workspace.about.state = "open"
                    workspace.save()
                except BaseException:
                    with anyio.CancelScope(shield=True):
                        await run(self.remove, workspace)
                    raise
        return workspace

    async def _holds_layers(self, overlays: Overlays, trial: Path) -> bool:
        async with self._trying:
            self._has_layers = self._has_layers or not await overlays.problem_in(trial)
        return self._has_layers

    def engine_states(self, session_id: str) -> Path:
        """The folder in which a session's children keep the state of their engines."""
        return (self.state if self.stores else folders.private_root()) / ENGINE_STATES / session_id

    def of_record(self, row: RecordRow, here: Path) -> Workspace:
        """As `load`, but it raises Refused where there is none."""
        if workspace := self.load(row, here):
            return workspace
        if row.worktree and folder_of(row.worktree).exists():
            raise Refused(
                f"the description in {folder_of(row.worktree)} is damaged. Take the work from there by hand, and then "
                "remove that folder"
            )
        if row.terms.get("inWorktree"):
            if found := next((each for each in self.all() if row.id in each.about.record_ids), None):
                return found  # the record's own mention of it is damaged
            raise Refused(f"the worktree of child {row.child_id} has been applied or discarded; start a new child")
        raise Refused(f"child {row.child_id} has no worktree; whatever it changed is in the project already")

    def load(self, row: RecordRow, here: Path) -> Workspace | None:
        """`here` may be where its project is now. It blocks."""
        if (stored := row.worktree) is None:
            return None
        folder = folder_of(stored)
        workspace = Workspace.at(folder)
        if "kind" in stored or (workspace and workspace.about.state != "making"):
            return workspace
        if not any(os.path.exists(stored[key]) for key in ("path", "git_dir")):
            return None
        from sidecar.workspaces.create import creation

        linked = {key: stored[key] for key in ("path", "git_dir", "repository")}
        about = Description("copy", stored["project"], stored["prefix"].rstrip("/"), head=stored["base"], linked=linked)
        about.session_id, about.child_id, about.task = row.session_id, row.child_id, row.task or ""
        about.record_ids, about.untouched = [folder.name, row.id], False
        workspace = Workspace(folder, about)
        with explained("the worktree could not be read"), workspace.claimed():
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with suppress(Refused):  # it can still be discarded
                workspace.find_project(here)
                about.identity = identity_of(workspace.project)
                creation.from_linked_worktree(workspace)
                about.state = "open"
            workspace.save()
        return workspace

    def all(self) -> list[Workspace]:
        return [each for folder in self._folders() if (each := Workspace.at(folder))]

    def _folders(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*"))

    @asynccontextmanager
    async def opened(self, workspace: Workspace, overlays: Overlays | None) -> AsyncIterator[Mounted]:
        """Claim it for work, with its layers mounted. Those who work in one workspace share both."""
        shared = self._opened.setdefault(workspace.folder, _Opened())
        shared.users += 1
        try:
            async with shared.turn:
                if shared.mounted is None:
                    async with AsyncExitStack() as stack:
                        stack.enter_context(shared.claim).enter_context(workspace.claimed())
                        shared.mounted = await _open(workspace, overlays, stack)
                        shared.stack = stack.pop_all()
            yield shared.mounted
        finally:
            with anyio.CancelScope(shield=True):
                async with shared.turn:
                    shared.users -= 1
                    if not shared.users:
                        shared.mounted = None
                        await shared.stack.aclose()
                    if not shared.users and self._opened.get(workspace.folder) is shared:
                        del self._opened[workspace.folder]

    def set_aside(self, workspace: Workspace) -> Callable[[], bool] | None:
        """For its only user, who stands still: give up the claim, and leave the layers mounted.

        The result claims it again, and says whether those layers can be used: not if anybody has opened it meanwhile.
        """
        shared, mark, word = self._opened[workspace.folder], workspace.files / _SET_ASIDE, new_id()
        if shared.users > 1:
            return None
        try:
            mark.write_text(word)
        except OSError:  # a full disk
            return None
        del self._opened[workspace.folder]
        shared.claim.close()

        def take_up() -> bool:
            if workspace.folder in self._opened:
                return False
            shared.claim.enter_context(workspace.claimed())
            if mark.read_text() != word or self._opened.setdefault(workspace.folder, shared) is not shared:
                return False
            workspace.reload()
            workspace.mark_touched()
            return True

        return take_up

    def remove(self, workspace: Workspace) -> None:
        """The caller has claimed it. It blocks."""
        from sidecar.workspaces.apply.recovery import require_finished

        require_finished(workspace)
        workspace.remove_files()
        remove_tree(workspace.folder / COPY)
        (workspace.folder / FILE_NAME).unlink(missing_ok=True)
        remove_tree(workspace.folder)
        self.drop_frozen()
        if left := [path for path in (workspace.folder, workspace.tree) if path.exists()]:
            raise Refused(f"{left[0]} could not be removed. Check its owner and permissions, and remove it by hand")

    def drop_frozen(self, unused_since: float = 0) -> None:
        """Remove the frozen copies that no workspace uses. A project's newest may stay, if used since then."""
        from sidecar.workspaces.create.frozen import frozen_in
        from sidecar.workspaces.create.ignored import keep_unused

        shelf = self.folder / FROZEN
        for key in {place.name.partition("-")[0] for place in shelf.glob("*")}:
            with suppress(InUse), _if_free(self.folder / LOCKS / key):
                known = [each for each in frozen_in(shelf) if each.name.startswith(key)]
                kept = [each for each in known[:1] if each.size >= _WORTH_KEEPING and each.surveyed > unused_since]
                users = [each.about for each in self.all() if each.about.frozen]
                used = {name for about in users for name in (about.frozen, about.links)}
                used |= {each.name for each in kept}
                for newest in known[:1]:
                    unused = newest.links if newest.links not in used and newest.surveyed > unused_since else None
                    if unused and keep_unused(shelf / unused, _WORTH_KEEPING):
                        used |= {newest.name, unused}
                for place in shelf.glob(f"{key}-*"):
                    if place.name not in used:
                        for mark in place.glob("*.json"):  # first, so that half a folder is never taken for a whole one
                            mark.unlink()
                        remove_tree(place)

    def leftovers(self) -> Iterator[Workspace]:
        """What a kill has left half made or half removed, each claimed while the caller has it."""
        for folder in self._folders():
            blank = Workspace(folder, Description("copy", "", ""))
            with suppress(InUse), blank.claimed():
                found = Workspace.at(folder)
                if (found.about.state == "making" and not found.about.linked) if found else not _may_hold_work(folder):
                    yield found or blank


def _may_hold_work(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()  # a description that cannot be read


@contextmanager
def _if_free(lock: Path) -> Iterator[None]:
    def give_up(words: str) -> None:
        raise InUse(words)

    with in_turn(lock, "busy in the project", give_up, patience_s=0):
        yield


async def _open(workspace: Workspace, overlays: Overlays | None, stack: AsyncExitStack) -> Mounted:
    from sidecar.workspaces.apply.recovery import recover_in
    from sidecar.workspaces.create.creation import follow_state_folder

    workspace.reload()
    workspace.require_files()
    follow_state_folder(workspace)
    (workspace.files / _SET_ASIDE).unlink(missing_ok=True)
    about, layers = workspace.about, []
    if about.kind == "overlay":
        if overlays is None:
            raise AcpUnavailable(
                f"the worktree of child {about.child_id} is a layer that only bubblewrap can show, and the sandbox is "
                "off. Turn it on, or apply the work and start a new child",
                "sandbox",
            )
        caches = package_caches([workspace.project], workspace.folder)
        layers = [*workspace.layers(), *workspace.cache_layers(caches)]
    trash = workspace.files / "layers" if about.state == "making" else None  # a check's, which is not kept
    with explained("the worktree could not be opened"):
        mounted = (
            await stack.enter_async_context(overlays.mounted(layers, trash)) if overlays else Mounted(None, [], {})
        )
        if layers and layers[0] in mounted.failed:
            cause = mounted.failed[layers[0]]
            raise AcpUnavailable(f"the worktree {workspace.folder} cannot be mounted ({cause}); apply it", "sandbox")
        workspace.mark_touched()
        await anyio.to_thread.run_sync(lambda: recover_in(workspace.folder, workspace.root_in(mounted), own=True))
    return mounted
