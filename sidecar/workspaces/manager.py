"""The worktrees of one state folder: creating, finding, opening and removing them.

Every session has a manager and few have a worktree, so the code that creates and applies one is imported late.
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
from sidecar.base.errors import AcpUnavailable, ConfigError, Refused
from sidecar.base.files import remove_tree
from sidecar.base.text import one_line
from sidecar.history.rows import RecordRow, new_id
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import Policy, can_write
from sidecar.sandbox import Backend, probe
from sidecar.sandbox.caches import package_caches
from sidecar.sandbox.overlays import Mounted, Overlays
from sidecar.workspaces.git import top_of
from sidecar.workspaces.kinds import worktree_at, worktree_for
from sidecar.workspaces.locks import explained, in_turn
from sidecar.workspaces.metadata import FILE_NAME, FOLDER, Metadata, folder_of
from sidecar.workspaces.reserve import keep_reserve
from sidecar.workspaces.scope import fenced_patterns
from sidecar.workspaces.survey import names_below
from sidecar.workspaces.worktree import COPY, FROZEN, LOCKS, InUse, Worktree

_run = anyio.to_thread.run_sync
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


class WorkspaceManager:
    def __init__(self, state: Path | None) -> None:
        """With no `state` nothing is stored but workspaces, in the usual folder."""
        self.stores = state is not None
        self.state = Path(os.path.realpath(state or folders.state_folder()))
        self.folder = self.state / FOLDER
        self._opened: dict[Path, _Opened] = {}
        self._trying = anyio.Lock()
        self._has_layers = False
        self._put_off: list[Worktree] | None = None
        """Those that have been removed during `removing_many`."""

    async def create(
        self,
        meta: Metadata,
        source: Fence,
        sandbox: Backend | None,
        set_up: Callable[[Worktree], Awaitable[None]] | None,
        parent: Worktree | None,
        start: Worktree | None = None,
    ) -> Worktree:
        """`meta` says whose it is. It begins with the files of `start`, or else of `parent`, or else of the user.

        Whatever cuts this short, `leftovers` finds what is left.
        """
        from sidecar.workspaces.apply.recovery import recover

        since = time.time()
        origin = start or parent
        worktree = worktree_for(self.folder / meta.record_ids[0], meta)
        with explained("no worktree was made"):
            if origin:
                top = origin.project
            else:
                top = await _run(top_of, source.roots[0])
            meta.project = str(top)
            meta.added = sorted(names_below(top, source.roots[1:], with_top=True))
            meta.prefix = next(iter(names_below(top, source.roots[:1])), "")
            meta.fenced = meta.fenced or fenced_patterns(source, top, origin.meta.prefix if origin else meta.prefix)
            await _run(recover, self.state, log.notice, top)
            for folder in (self.state, self.folder):
                folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            with worktree.claimed():
                try:
                    worktree.folder.mkdir()
                    keep_reserve(self.state)
                    worktree.save()
                    overlays = sandbox.overlays if sandbox else None
                    if origin:
                        origin.require_files()
                        meta.kind = origin.meta.kind if not meta.far else "copy"
                    elif overlays and await self._holds_layers(overlays, worktree.folder / "trial"):
                        meta.kind = "overlay"
                    worktree = worktree_for(worktree.folder, meta)
                    await _fill(worktree, source.hidden, set_up, parent, start, in_place=bool(overlays), since=since)
                    if worktree.is_layered:
                        worktree.written.mkdir(parents=True, exist_ok=True)
                    worktree.meta.state = "open"
                    worktree.save()
                except BaseException:
                    with anyio.CancelScope(shield=True):
                        await _run(self.remove, worktree)
                    raise
        return worktree

    async def fill_again(
        self,
        worktree: Worktree,
        hidden: tuple[Path, ...],
        sandbox: Backend | None,
        set_up: Callable[[Worktree], Awaitable[None]] | None,
        parent: Worktree | None,
    ) -> None:
        """For an update."""
        in_place = bool(sandbox and sandbox.overlays)
        await _fill(worktree, hidden, set_up, parent, None, in_place=in_place, since=time.time())
        if worktree.is_layered:
            worktree.written.mkdir(parents=True, exist_ok=True)

    async def _holds_layers(self, overlays: Overlays, trial: Path) -> bool:
        async with self._trying:
            self._has_layers = self._has_layers or not await overlays.problem_in(trial)
        return self._has_layers

    def engine_states(self, session_id: str) -> Path:
        """The folder in which a session's children keep the state of their engines."""
        return (self.state if self.stores else folders.private_root()) / ENGINE_STATES / session_id

    def of_record(self, row: RecordRow, here: Path) -> Worktree:
        """As `load`, but it raises Refused where there is none."""
        if worktree := self.load(row, here):
            return worktree
        if row.worktree and folder_of(row.worktree).exists():
            raise Refused(
                f"the description in {folder_of(row.worktree)} is damaged. Take the work from there by hand, and then "
                "remove that folder"
            )
        if row.terms.get("inWorktree"):
            if found := next((each for each in self.all() if row.id in each.meta.record_ids), None):
                return found  # the record's own mention of it is damaged
            raise Refused(f"the worktree of child {row.child_id} has been discarded; start a new child")
        if not _may_edit(row):
            raise Refused(
                f"child {row.child_id} has no worktree and could not edit, so there is nothing to merge: what its "
                "commands wrote was thrown away. For changes, start a child with `worktree`"
            )
        raise Refused(f"child {row.child_id} has no worktree; whatever it changed is in the project already")

    def load(self, row: RecordRow, here: Path) -> Worktree | None:
        """`here` may be where its project is now. It blocks."""
        if (stored := row.worktree) is None:
            return None
        worktree = worktree_at(folder_of(stored))
        if worktree is None and "kind" not in stored:
            from sidecar.workspaces.migrate import described

            worktree = described(row)
        return worktree and self.up_to_date(worktree, here)

    def up_to_date(self, worktree: Worktree, here: Path) -> Worktree:
        """In today's format. It blocks."""
        if worktree.meta.linked:
            from sidecar.workspaces.migrate import migrate

            migrate(worktree, here)
        return worktree

    def named(self, name: str) -> Worktree:
        """By the name of its folder."""
        if worktree := worktree_at(self.folder / name):
            return worktree
        raise Refused(f"the attempt {name[:8]} has been discarded")

    def called(self, prefix: str, here: Path) -> Worktree | None:
        """By the start of its session's id or its record's, without the ledger. It blocks."""
        found = [each for each in self.all() if prefix and each.is_called(prefix)]
        if len(found) > 1:
            choices = ", ".join(each.folder.name for each in found)
            raise ConfigError(f"{one_line(prefix, 40)!r} may mean several worktrees; name one: {choices}")
        return self.up_to_date(found[0], here) if found else None

    def all(self) -> list[Worktree]:
        return [each for folder in self._folders() if (each := worktree_at(folder))]

    def _folders(self) -> list[Path]:
        return sorted(self.folder.glob("[!.]*"))

    @asynccontextmanager
    async def opened(self, worktree: Worktree, overlays: Overlays | None) -> AsyncIterator[Mounted]:
        """Claim it for work, with its layers mounted. Those who work in one workspace share both."""
        shared = self._opened.setdefault(worktree.folder, _Opened())
        shared.users += 1
        try:
            async with shared.turn:
                if shared.mounted is None:
                    async with AsyncExitStack() as stack:
                        stack.enter_context(shared.claim).enter_context(worktree.claimed())
                        shared.mounted = await _open(worktree, overlays, stack)
                        shared.stack = stack.pop_all()
            yield shared.mounted
        finally:
            with anyio.CancelScope(shield=True):
                async with shared.turn:
                    shared.users -= 1
                    if not shared.users:
                        shared.mounted = None
                        await shared.stack.aclose()
                    if not shared.users and self._opened.get(worktree.folder) is shared:
                        del self._opened[worktree.folder]

    @asynccontextmanager
    async def files_of(self, worktree: Worktree) -> AsyncIterator[Path]:
        """Open it, and yield the folder in which this process finds the files as its child sees them."""
        backend = await probe() if worktree.is_layered else ""
        async with self.opened(worktree, None if isinstance(backend, str) else backend.overlays) as mounted:
            yield worktree.root_in(mounted)

    def set_aside(self, worktree: Worktree) -> Callable[[], bool] | None:
        """For its only user, who stands still: give up the claim, and leave the layers mounted.

        The result claims it again, and says whether those layers can be used: not if anybody has opened it meanwhile.
        """
        shared = self._opened[worktree.folder]
        mark = worktree.files / _SET_ASIDE
        word = new_id()
        if shared.users > 1:
            return None
        try:
            mark.write_text(word)
        except OSError:  # a full disk
            return None
        del self._opened[worktree.folder]
        shared.claim.close()

        def take_up() -> bool:
            if worktree.folder in self._opened:
                return False
            shared.claim.enter_context(worktree.claimed())
            if mark.read_text() != word or self._opened.setdefault(worktree.folder, shared) is not shared:
                return False
            worktree.reload()
            worktree.mark_touched()
            return True

        return take_up

    def remove(self, worktree: Worktree) -> None:
        """The caller has claimed it. It blocks."""
        from sidecar.workspaces.apply.recovery import require_finished
        from sidecar.workspaces.migrate import remove_git_worktree

        require_finished(worktree)
        remove_git_worktree(worktree)
        worktree.remove_files()
        remove_tree(worktree.folder / COPY)
        (worktree.folder / FILE_NAME).unlink(missing_ok=True)
        remove_tree(worktree.folder)
        if self._put_off is None:
            self.drop_frozen()
        else:
            self._put_off.append(worktree)
        if left := [path for path in (worktree.folder, worktree.tree) if path.exists()]:
            raise Refused(f"{left[0]} could not be removed. Check its owner and permissions, and remove it by hand")

    @contextmanager
    def removing_many(self) -> Iterator[None]:
        """Finding the unused frozen copies reads every workspace, so for the block that is done once, at its end."""
        removed: list[Worktree] = []
        self._put_off = removed
        try:
            yield
        finally:
            self._put_off = None
            if removed:
                self.drop_frozen()

    def drop_frozen(self, unused_since: float = 0) -> None:
        """Remove the frozen copies that no workspace uses. A project's newest may stay, if used since then."""
        from sidecar.workspaces.create.frozen import frozen_in
        from sidecar.workspaces.create.ignored import keep_unused

        frozen_root = self.folder / FROZEN
        for key in {place.name.partition("-")[0] for place in frozen_root.glob("*")}:
            with suppress(InUse), _if_free(self.folder / LOCKS / key):
                known = [each for each in frozen_in(frozen_root) if each.name.startswith(key)]
                kept = [each for each in known[:1] if each.size >= _WORTH_KEEPING and each.surveyed > unused_since]
                users = [each.meta for each in self.all() if each.meta.frozen]
                used = {name for meta in users for name in (meta.frozen, meta.links)}
                used |= {each.name for each in kept}
                for newest in known[:1]:
                    unused = None
                    if newest.links not in used and newest.surveyed > unused_since:
                        unused = newest.links
                    if unused and keep_unused(frozen_root / unused, _WORTH_KEEPING):
                        used |= {newest.name, unused}
                for place in frozen_root.glob(f"{key}-*"):
                    if place.name not in used:
                        for mark in place.glob("*.json"):  # first, so that half a folder is never taken for a whole one
                            mark.unlink()
                        remove_tree(place)

    def leftovers(self) -> Iterator[Worktree]:
        """What a kill has left half made or half removed, each claimed while the caller has it."""
        for folder in self._folders():
            blank = worktree_for(folder, Metadata())
            with suppress(InUse), blank.claimed():
                found = worktree_at(folder)
                if (found.meta.state == "making" and not found.meta.linked) if found else not _may_hold_work(folder):
                    yield found or blank


async def _fill(
    worktree: Worktree,
    hidden: tuple[Path, ...],
    set_up: Callable[[Worktree], Awaitable[None]] | None,
    parent: Worktree | None,
    start: Worktree | None,
    *,
    in_place: bool,
    since: float,
) -> None:
    from sidecar.workspaces.create import creation

    origin = start or parent
    if worktree.meta.far or (origin and origin.meta.far):
        await _run(creation.for_remote_child, worktree, hidden, since, start, parent)
    elif origin:
        await _run(partial(creation.from_worktree, worktree, origin, carries_on=bool(start)))
    else:
        await creation.from_project(worktree, hidden, set_up, in_place=in_place, since=since)


def _may_edit(row: RecordRow) -> bool:
    try:
        policy = Policy.model_validate(row.terms.get("policy"))
    except ValueError:
        return True
    return can_write(policy, sandboxed=True) or not (row.outcome or {}).get("sandboxed")


def _may_hold_work(folder: Path) -> bool:
    return (folder / FILE_NAME).exists()  # a description that cannot be read


@contextmanager
def _if_free(lock: Path) -> Iterator[None]:
    def give_up(words: str) -> None:
        raise InUse(words)

    with in_turn(lock, "busy in the project", give_up, patience_s=0):
        yield


async def _open(worktree: Worktree, overlays: Overlays | None, stack: AsyncExitStack) -> Mounted:
    from sidecar.workspaces.apply.recovery import recover_in
    from sidecar.workspaces.create.creation import follow_state_folder

    worktree.reload()
    worktree.require_files()
    follow_state_folder(worktree)
    (worktree.files / _SET_ASIDE).unlink(missing_ok=True)
    meta = worktree.meta
    layers = []
    if worktree.is_layered:
        if overlays is None:
            raise AcpUnavailable(
                f"the worktree of child {meta.child_id} is a layer that only bubblewrap can show, and the sandbox is "
                "off. Turn it on, or apply the work and start a new child",
                "sandbox",
            )
        caches = package_caches([worktree.project], worktree.folder)
        layers = worktree.layers(caches)
    # a check's, which is not kept
    trash = None
    if meta.state == "making":
        trash = worktree.files / "layers"
    with explained("the worktree could not be opened"):
        if overlays:
            mounted = await stack.enter_async_context(overlays.mounted(layers, trash))
        else:
            mounted = Mounted(None, [], {})
        if layers and layers[0] in mounted.failed:
            cause = mounted.failed[layers[0]]
            raise AcpUnavailable(f"the worktree {worktree.folder} cannot be mounted ({cause}); apply it", "sandbox")
        worktree.mark_touched()
        await anyio.to_thread.run_sync(lambda: recover_in(worktree.folder, worktree.root_in(mounted), own=True))
    return mounted
