"""The layout of an agent's files: its layers, the fence that looks through them, and what it has left there."""

from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.text import listed
from sidecar.base.view import View
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy, can_allow, can_see, can_write
from sidecar.sandbox import Backend
from sidecar.sandbox.caches import existing_caches, package_caches
from sidecar.sandbox.overlays import Mounted, refreshed
from sidecar.toolchains import tox, uv
from sidecar.toolchains.project import Project
from sidecar.workspaces.authorship import note_written
from sidecar.workspaces.cloning import clones_ignored_files
from sidecar.workspaces.layout import briefing, secrets
from sidecar.workspaces.layout.fences import repository_around, with_hidden, with_readable, writable_paths
from sidecar.workspaces.layout.throwaway import throwaway_layers
from sidecar.workspaces.layout.writes import WriteTracker
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.self_running import by_their_names, ignored_hooks
from sidecar.workspaces.survey import Stamps, names_below
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync
Lowers = dict[Path, tuple[Path, ...]]


@dataclass(frozen=True)
class LayoutSpec:
    fence: Fence
    """With the folders as the user knows them."""
    policy: Policy
    sandbox: Backend | None
    worktree: Worktree | None = None
    is_lead: bool = False
    """It lives for hours beside the user's editing, which a layer over the project would not follow."""
    setting_up: Worktree | None = None
    """A workspace that is still being made, in whose copy it works."""
    sets_up_again: bool = False
    """That is a check's, with a child's changes."""


@dataclass
class Layout:
    fence: Fence
    briefing: str = ""
    notes: list[str] = field(default_factory=list)
    """Whole only after the block or `pause`, as `changed_files` is."""
    changed_files: list[str] = field(default_factory=list)
    """Those that changed in the project meanwhile, if it may edit that."""

    @property
    def stamps_before(self) -> Stamps | None:
        """Of the project's files as the turn began, if it may edit them."""
        return None

    async def pause(self) -> bool:
        """Its agent has ended a turn and stands still. Returns whether the layout can wait for another."""
        return False

    async def resume(self) -> bool:
        """Whether it shows what a new one would. If so, it is ready for another turn."""
        return False


@asynccontextmanager
async def laid_out(manager: WorkspaceManager, spec: LayoutSpec) -> AsyncIterator[Layout]:
    """Leave the block after the agent's processes have ended."""
    async with AsyncExitStack() as stack:
        layout = _LocalLayout(manager, spec, stack)
        await layout.make()
        yield layout


class _LocalLayout(Layout):
    def __init__(self, manager: WorkspaceManager, spec: LayoutSpec, stack: AsyncExitStack) -> None:
        super().__init__(spec.fence)
        self._manager = manager
        self._spec = spec
        self._stack = stack
        self._overlays = spec.sandbox.overlays if spec.sandbox else None
        self._writes = can_write(spec.policy, sandboxed=bool(spec.sandbox))
        self._runs = can_allow(spec.policy, "execute", sandboxed=bool(spec.sandbox))
        self._places: dict[Path, Path] = {}
        self._private = list[Path]()
        self._shown = list[Path]()
        self._links: dict[Path, Path] = {}
        self._pristine = ""
        self._mounted: list[Mounted] = []
        self._writes_seen = WriteTracker()
        self._take_up: Callable[[], bool] | None = lambda: True

    @property
    def stamps_before(self) -> Stamps | None:
        return self._writes_seen.stamps_before

    def _widest_fence(self, notes: list[str]) -> Fence:
        fence = with_hidden(self._spec.fence, self._spec.policy)
        fence = replace(fence, writable=writable_paths(fence, self._spec.policy, notes))
        return with_readable(fence, self._spec.policy, (self._manager.state, folders.scratch_root()), notes)

    def _without_secrets(self, fence: Fence) -> Fence:
        spec = self._spec
        if spec.is_lead:
            return fence
        if spec.worktree:
            return secrets.for_worktree(fence, spec.worktree, spec.policy.env)
        if spec.setting_up:
            return secrets.for_own_files(
                fence, [spec.setting_up.project / spec.setting_up.meta.prefix], spec.policy.env
            )
        return secrets.for_own_files(fence, [*fence.roots, *spec.fence.readable], spec.policy.env)

    async def make(self) -> None:
        spec = self._spec
        self.fence = await _run(self._widest_fence, self.notes)
        self._as_asked = self.fence
        if spec.setting_up:
            await self._setting_up(spec.setting_up)
        elif spec.worktree:
            await self._in_worktree(spec.worktree)
        else:
            await self._in_project()
        if self._runs:
            caches = existing_caches([root.resolve() for root in self.fence.roots], self._manager.state)
            self.fence = replace(self.fence, for_commands=tuple(caches))  # if one has no layer
        if self._places:
            disk = [path.resolve() for path in (*self.fence.writable, self._manager.state)]
            self._places = {path: path for path in disk} | self._places
        holder = self._mounted[0].holder if self._mounted else None
        view = View(self._places, tuple(self._private), tuple(self._shown), self._links, holder, self._pristine)
        self._with_secrets = replace(self.fence, view=view)
        self.fence = await _run(self._without_secrets, self._with_secrets)
        if self.fence.replaced and can_see(self._spec.policy):
            self.briefing = f"{self.briefing} {briefing.stand_ins(list(self.fence.replaced))}".strip()
        if self._runs:
            await _run(self._keep_tools_offline)
        await _run(self._writes_seen.begin, self.fence)
        self._stack.push_async_callback(self._account)

    def _keep_tools_offline(self) -> None:
        view = self.fence.view
        cwd = view.real(self.fence.roots[0])
        tops = {*view.places, *self.fence.copied.values()}
        top = next((folder for folder in (cwd, *cwd.parents) if folder in tops), None)
        if top in view.private and top:
            project = Project(view.at(top), top)
            folder = "/".join(cwd.relative_to(top).parts)
            uv.restamp(project, folder)
            tox.lend_build_backend(project, folder)

    async def _account(self) -> None:
        with anyio.CancelScope(shield=True):
            if left := await _run(self._writes_seen.end):
                self.changed_files = left.changed_files
                self.notes = [*self.notes, *left.notes, *await _run(self._note_changes)]

    def _note_changes(self) -> list[str]:
        """Of a child that edits the user's own files. Returns a note on those that run by themselves."""
        cwd = self.fence.roots[0].resolve()
        repository = repository_around(cwd) if self.changed_files else []
        if not repository:
            return []
        names = names_below(repository[0], (cwd / name for name in self.changed_files))
        with suppress(OSError):
            if self._manager.stores:
                note_written(self._manager.state, repository[0], names)
        running = by_their_names(repository[0], sorted(names))
        if not running:
            return []
        return [f"It changed what runs by itself, so read that first: {listed(running)}."]

    async def pause(self) -> bool:
        self._standing_notes = [*self.notes]
        await self._account()
        if self._writes_seen.lost_edits:  # a follow-up must not see them
            return False
        if self._spec.worktree:
            self._take_up = self._manager.set_aside(self._spec.worktree)
        return bool(self._take_up)

    async def resume(self) -> bool:
        if not (self._take_up and self._take_up()) or await _run(self._widest_fence, []) != self._as_asked:
            return False
        if await _run(self._writes_seen.hides_news) or not all([await refreshed(each) for each in self._mounted]):
            return False
        if await _run(self._without_secrets, self._with_secrets) != self.fence:
            return False
        self.changed_files = []
        self.notes = self._standing_notes
        await _run(self._writes_seen.begin, self.fence)
        return True

    async def _in_project(self) -> None:
        lead = self._spec.is_lead
        repository = await _run(repository_around, self.fence.roots[0])
        self.fence = replace(self.fence, readable=(*repository, *self.fence.readable))
        if self._writes and repository and not lead:
            self.fence = replace(
                self.fence, read_only=(*self.fence.read_only, *await _run(ignored_hooks, repository[0]))
            )
        roots = [root.resolve() for root in self.fence.roots]
        if self._spec.sandbox and self._runs and not lead:
            self.briefing = briefing.DIRECT if self._writes else briefing.READ_ONLY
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
                self.briefing = briefing.THROWN_AWAY
        elif self._spec.sandbox and self._runs and not (self._writes or lead):
            self.notes.append("This sandbox has no copy-on-write layers, so the project was read-only for commands.")
        self._writes_seen.edits_project = self._writes and self._runs and not lead

    async def _in_worktree(self, worktree: Worktree) -> None:
        meta = worktree.meta
        mounted = await self._stack.enter_async_context(self._manager.opened(worktree, self._overlays))
        project = worktree.project
        fence = self.fence
        self.notes += meta.notes
        more = meta.setup or meta.large or fence.roots[1:] or fence.readable or fence.writable
        if worktree.is_layered and not (more or any(worktree.written.iterdir())):
            self._pristine = f"{worktree.frozen} {meta.links}"
        if self._overlays is None:
            return self._in_copy(worktree)
        cwd = project / meta.prefix  # the session's own name for it may be gone, with a project that was renamed
        roots = (fence.roots[0] if fence.roots[0].resolve() == cwd else cwd, *fence.roots[1:])
        self.fence = replace(fence, roots=roots, readable=(project, *fence.readable))
        self._links |= dict.fromkeys([worktree.tree, *map(Path, filter(None, [meta.set_up_at]))], project)
        await self._show_origins(worktree)
        self._show([project / name for name in meta.large if worktree.only_shows(name)])
        if not worktree.is_layered:
            self.briefing = briefing.COPIED if self._writes else briefing.READ_ONLY
            effect = "large ignored folders and the caches in your home folder were read-only"
            self.notes.append(briefing.NO_LAYERS.format(cause=f"in {self._manager.state}", effect=effect))
            self._places[project] = worktree.tree
            if self._writes:
                self._private.append(project)
        elif self._runs and not self._writes:
            self.briefing = briefing.THROWN_AWAY
            await self._throw_away({each.path: each.stacked for each in mounted.layers}, None)
        else:
            self.briefing = briefing.LAYERED if self._writes else ""
            self._take(mounted, private=self._writes)
        if project not in self._places:  # it must never see the user's files for the workspace's
            self._take(mounted, private=False)
            self.briefing = briefing.READ_ONLY

    async def _setting_up(self, worktree: Worktree) -> None:
        """The copy is at its own path, and the user's project can be read at that one's."""
        tree = worktree.tree
        readable = (tree, worktree.project, *worktree.origins().values(), *self.fence.readable)
        self.fence = replace(self.fence, roots=(tree / worktree.meta.prefix,), readable=readable)
        self._private.append(tree)
        if not self._overlays:
            return
        await self._show_origins(worktree)
        caches = package_caches([worktree.project], self._manager.state)
        if layers := worktree.set_up_layers(caches, again=self._spec.sets_up_again):
            mounting = self._overlays.mounted([layer for layer in layers if layer.lowers])
            self._take(await self._stack.enter_async_context(mounting), private=True)

    async def _show_origins(self, worktree: Worktree) -> None:
        places = await _run(secrets.origin_places, worktree)
        self._places |= places
        self._shown += places

    def _in_copy(self, worktree: Worktree) -> None:
        """Nothing can show it at the project's path."""
        meta = worktree.meta
        tree = worktree.tree
        project = worktree.project
        fence = self.fence

        def moved(path: Path) -> Path:
            if path.resolve().is_relative_to(project):
                return tree / path.resolve().relative_to(project)
            return path

        origins = [path for link in worktree.origins() for path in (link.parent, link)]
        roots = (tree / meta.prefix, *map(moved, fence.roots[1:]))
        self.fence = replace(fence, roots=roots, readable=(tree, *origins, *map(moved, fence.readable)))
        if self._writes:
            self._private.append(tree)
        has_ignored = clones_ignored_files()
        self.briefing = briefing.elsewhere(roots[0], project / meta.prefix, has_ignored=has_ignored)
        if has_ignored:
            self.fence = replace(self.fence, copied={project: tree})
        elif self._runs:
            self.notes.append(briefing.ELSEWHERE_NOTE)

    async def _throw_away(self, lowers: Lowers, apart: list[Path] | None) -> Mounted:
        """`apart` is what the home folder's caches must keep clear of. With None they are among `lowers` already."""
        assert self._overlays
        manager = self._manager
        writable = self.fence.writable
        if apart is not None:
            lowers = lowers | {path: (path,) for path in existing_caches(apart, manager.state)}
            lowers = {path: each for path, each in lowers.items() if not any(map(path.is_relative_to, writable))}
        layers = throwaway_layers(self._overlays, lowers, manager.state if manager.stores else None)
        if lowers:
            mounted = await self._stack.enter_async_context(layers)
        else:
            mounted = Mounted(None, [], {})
        self._take(mounted, private=True)
        self._writes_seen.throws_away(mounted.layers, may_edit=self._writes)
        return mounted

    def _take(self, mounted: Mounted, *, private: bool) -> None:
        self._mounted = [mounted]
        layers = [layer for layer in mounted.layers if not self._is_writable_cache(layer.path)]
        self._places |= {layer.path: layer.merged for layer in layers}
        if private:
            self._private += [layer.path for layer in layers]
        if failed := {layer.path: cause for layer, cause in mounted.failed.items()}:
            self._show([path for path in failed if any(layer.path in path.parents for layer in mounted.layers)])
            effect = f"commands could not write in {listed(list(map(str, failed)), 5)}"
            self.notes.append(briefing.NO_LAYERS.format(cause=next(iter(failed.values())), effect=effect))

    def _is_writable_cache(self, path: Path) -> bool:
        """A worktree has a layer over each cache, also over one whose writes the policy lets reach the disk."""
        worktree = self._spec.worktree or self._spec.setting_up
        if worktree is None or path.is_relative_to(worktree.project):
            return False
        return any(path.is_relative_to(each.resolve()) for each in self.fence.writable)

    def _show(self, paths: list[Path]) -> None:
        """As they are on the disk, and read-only."""
        self._places |= {path: path for path in paths}
        self._shown += paths
