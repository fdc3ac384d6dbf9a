"""Placing an agent: the layers that it needs, the fence that looks through them, and what it has left there."""

from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from sidecar.base.text import listed
from sidecar.base.view import View
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy, can_allow, can_write
from sidecar.sandbox import Backend
from sidecar.sandbox.caches import home_caches
from sidecar.sandbox.overlays import Mounted
from sidecar.workspaces.placing import briefing
from sidecar.workspaces.placing.home import throwaway_home
from sidecar.workspaces.placing.reach import repository_around, with_hidden, writable_paths
from sidecar.workspaces.placing.throwaway import throwaway_layers
from sidecar.workspaces.placing.traces import lost_edits, stamps_in
from sidecar.workspaces.shelf import Shelf
from sidecar.workspaces.workspace import Workspace

_run = anyio.to_thread.run_sync
Lowers = dict[Path, tuple[Path, ...]]


@dataclass(frozen=True)
class Needs:
    fence: Fence
    """With the folders as the user knows them."""
    policy: Policy
    sandbox: Backend | None
    engine_state: Sequence[Path] = ()
    """Stays the disk itself, even inside a cache."""
    workspace: Workspace | None = None
    is_lead: bool = False
    """It lives for hours beside the user's editing, which a layer over the project would not follow."""
    unknown_engine: str | None = None
    """Its engine's name, if that has no footprint."""


@dataclass
class Place:
    fence: Fence
    briefing: str = ""
    notes: list[str] = field(default_factory=list)
    """Whole only after the block, as `changed_files` is."""
    changed_files: list[str] = field(default_factory=list)
    """Those that changed in the project meanwhile, if it may edit that."""


@asynccontextmanager
async def placed(shelf: Shelf, needs: Needs) -> AsyncIterator[Place]:
    """Leave the block after the agent's processes have ended."""
    async with AsyncExitStack() as stack:
        placing = _Placing(shelf, needs, stack)
        await placing.run()
        yield placing.place


class _Placing:
    def __init__(self, shelf: Shelf, needs: Needs, stack: AsyncExitStack) -> None:
        self._shelf, self._needs, self._stack = shelf, needs, stack
        self._overlays = needs.sandbox.overlays if needs.sandbox else None
        self._writes = can_write(needs.policy, sandboxed=bool(needs.sandbox))
        self._runs = can_allow(needs.policy, "execute", sandboxed=bool(needs.sandbox))
        self._places: dict[Path, Path] = {}
        self._private, self._shown = list[Path](), list[Path]()
        self._links: dict[Path, Path] = {}
        self._holder: int | None = None
        self.place = Place(needs.fence)

    async def run(self) -> None:
        needs, place = self._needs, self.place
        place.fence = await _run(with_hidden, needs.fence, needs.policy)
        place.fence = replace(place.fence, writable=await _run(writable_paths, place.fence, needs.policy, place.notes))
        await (self._in_workspace(needs.workspace) if needs.workspace else self._in_project())
        if self._places:
            disk = [path.resolve() for path in (*needs.engine_state, *place.fence.writable, self._shelf.state)]
            self._places = {path: path for path in disk} | self._places
        view = View(self._places, tuple(self._private), tuple(self._shown), self._links, self._holder)
        place.fence = replace(place.fence, view=view)
        if needs.unknown_engine and self._overlays:
            home = throwaway_home(needs.unknown_engine, place.fence, self._overlays, place.notes)
            place.fence = await self._stack.enter_async_context(home)

    async def _in_project(self) -> None:
        place, lead = self.place, self._needs.is_lead
        repository = await _run(repository_around, place.fence.roots[0])
        place.fence = replace(place.fence, readable=(*repository, *place.fence.readable))
        roots = [root.resolve() for root in place.fence.roots]
        if self._needs.sandbox and self._runs and not lead:
            place.briefing = briefing.DIRECT if self._writes else briefing.READ_ONLY
        if self._overlays and self._runs:
            covered = [] if lead else [*repository, *roots]
            if self._writes:  # a commit that is thrown away would be lost work, but git-lfs needs room for a diff
                git_dirs = [*(top / ".git" for top in repository[:1]), *repository[1:]]
                covered = [top for top in covered[: len(repository[:1])] if top not in roots]
                self._show([folder for folder in git_dirs if covered and folder.exists()])
                self._places |= {root: root for root in roots if covered}
                covered += [folder / "lfs" for folder in git_dirs if (folder / "lfs").is_dir()]
            else:
                covered = [path for path in covered if set(covered).isdisjoint(path.parents)]
            mounted = await self._throw_away({path: (path,) for path in covered}, [*repository, *roots])
            if not self._writes and any(roots[0].is_relative_to(layer.path) for layer in mounted.layers):
                place.briefing = briefing.THROWN_AWAY
        elif self._needs.sandbox and self._runs and not (self._writes or lead):
            place.notes.append("This sandbox has no copy-on-write layers, so the project was read-only for commands.")
        if self._writes and self._runs and not lead:
            before = await _run(stamps_in, place.fence)
            self._stack.push_async_callback(self._note_changes, before)

    async def _in_workspace(self, workspace: Workspace) -> None:
        place, about = self.place, workspace.about
        mounted = await self._stack.enter_async_context(self._shelf.opened(workspace, self._overlays))
        project, fence = workspace.project, place.fence
        place.notes += about.notes
        if self._overlays is None or about.linked:
            return self._in_copy(workspace)
        cwd = project / about.prefix  # the session's own name for it may be gone, with a project that was renamed
        roots = (fence.roots[0] if fence.roots[0].resolve() == cwd else cwd, *fence.roots[1:])
        place.fence = replace(fence, roots=roots, readable=(project, *fence.readable))
        self._links |= dict.fromkeys([workspace.tree, *map(Path, filter(None, [about.set_up_at]))], project)
        for link, target in workspace.origins().items():
            self._places[link] = target
            self._shown.append(link)
        self._show([project / name for name in about.large if workspace.only_shows(name)])
        if about.kind == "copy":
            place.briefing = briefing.COPIED if self._writes else briefing.READ_ONLY
            effect = "large ignored folders and the caches in your home folder were read-only"
            place.notes.append(briefing.NO_LAYERS.format(cause=f"in {self._shelf.state}", effect=effect))
            self._places[project] = workspace.tree
            self._private += [project] if self._writes else []
        elif self._runs and not self._writes:
            place.briefing = briefing.THROWN_AWAY
            await self._throw_away({each.path: each.stacked for each in mounted.layers}, None)
        else:
            place.briefing = briefing.LAYERED if self._writes else ""
            self._take(mounted, private=self._writes)
        if project not in self._places:  # it must never see the user's files for the workspace's
            self._take(mounted, private=False)
            place.briefing = briefing.READ_ONLY

    def _in_copy(self, workspace: Workspace) -> None:
        """Nothing can show it at the project's path."""
        place, about, tree = self.place, workspace.about, workspace.tree
        project, fence = workspace.project, place.fence

        def moved(path: Path) -> Path:
            return tree / path.resolve().relative_to(project) if path.resolve().is_relative_to(project) else path

        origins = [Path(about.linked["repository"])] if about.linked else list(workspace.origins())
        roots = (tree / about.prefix, *map(moved, fence.roots[1:]))
        place.fence = replace(fence, roots=roots, readable=(tree, *origins, *map(moved, fence.readable)))
        self._private += [tree] if self._writes and not about.linked else []
        place.briefing = briefing.elsewhere(roots[0], project / about.prefix)
        if self._runs:
            place.notes.append(briefing.ELSEWHERE_NOTE)

    async def _throw_away(self, lowers: Lowers, apart: list[Path] | None) -> Mounted:
        """`apart` is what the home folder's caches must keep clear of. With None they are among `lowers` already."""
        assert self._overlays
        shelf, writable = self._shelf, self.place.fence.writable
        if apart is not None:
            lowers = lowers | {path: (path,) for path in self._stack.enter_context(home_caches(apart, shelf.state))}
            lowers = {path: each for path, each in lowers.items() if not any(map(path.is_relative_to, writable))}
        layers = throwaway_layers(self._overlays, lowers, shelf.state if shelf.stores else None)
        mounted = await self._stack.enter_async_context(layers) if lowers else Mounted(None, [], {})
        self._take(mounted, private=True)
        self._stack.push_async_callback(self._note_lost_edits, mounted)
        return mounted

    def _take(self, mounted: Mounted, *, private: bool) -> None:
        self._holder = mounted.holder
        self._places |= {layer.path: layer.merged for layer in mounted.layers}
        self._private += [layer.path for layer in mounted.layers if private]
        if failed := {layer.path: cause for layer, cause in mounted.failed.items()}:
            self._show([path for path in failed if any(layer.path in path.parents for layer in mounted.layers)])
            effect = f"commands could not write in {listed(list(map(str, failed)), 5)}"
            self.place.notes.append(briefing.NO_LAYERS.format(cause=next(iter(failed.values())), effect=effect))

    def _show(self, paths: list[Path]) -> None:
        """As they are on the disk, and read-only."""
        self._places |= {path: path for path in paths}
        self._shown += paths

    async def _note_changes(self, before: dict[str, list[int]]) -> None:
        with anyio.CancelScope(shield=True):
            after = await _run(stamps_in, self.place.fence)
        self.place.changed_files = sorted(name for name in {*before, *after} if before.get(name) != after.get(name))

    async def _note_lost_edits(self, mounted: Mounted) -> None:
        root = self.place.fence.roots[0].resolve()
        for layer in mounted.layers:
            with anyio.CancelScope(shield=True):
                if root.is_relative_to(layer.path) and (names := await _run(lost_edits, layer)):
                    fix = "Start it in that folder" if self._writes else "Give it a worktree"
                    self.place.notes.append(
                        f"Its commands changed {listed(names)}, which was not kept. {fix} for that."
                    )
