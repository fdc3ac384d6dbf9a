"""Worktrees: a child's own copy of the user's present state, and bringing its changes back."""

import hashlib
import os
import shutil
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.redact import masked
from sidecar.base.text import printable
from sidecar.permissions.fence import Fence
from sidecar.process.supervised import shell, supervised
from sidecar.workspaces.git import GitFailed, changed_paths, git, git_dir_of, git_line, top_of, tree_diff
from sidecar.workspaces.merging import Conflict, merged_tree, shown
from sidecar.workspaces.snapshots import check_out, scratch_index, snapshot


@asynccontextmanager
async def _alone_in(repository: str) -> AsyncIterator[None]:
    """Two applies at once, also from two sidecars, would each miss the other's changes."""
    from filelock import FileLock, Timeout

    name = hashlib.sha256(os.fsencode(repository)).hexdigest()[:16]
    lock = FileLock(folders.private_root() / f"{name}.lock", thread_local=False)
    while not lock.is_locked:
        try:
            lock.acquire(blocking=False)
        except Timeout:
            await anyio.sleep(0.02)
    try:
        yield
    finally:
        lock.release()


@dataclass(frozen=True)
class Worktree:
    """As stored in its child's record."""

    path: str
    project: str
    """The top of the user's checkout."""
    prefix: str
    """The session's folder, from that top."""
    repository: str
    git_dir: str
    """Noted at the start: the `.git` file in the worktree is within a child's reach."""
    base: str

    @property
    def cwd(self) -> Path:
        return Path(self.path, self.prefix)

    @classmethod
    async def create(cls, source: Fence, path: Path, setup: str | None) -> "Worktree":
        cwd = source.roots[0]
        top = await top_of(cwd, "a worktree")
        repository = str(top / await git_line(top, "rev-parse", "--git-common-dir"))
        prefix = await git_line(cwd, "rev-parse", "--show-prefix")
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        async with _alone_in(repository):
            base = await _commit_all(top, await git_dir_of(top), source.hidden)
            await git(top, "worktree", "add", "--quiet", "--detach", str(path), base)
        git_dir = await git_dir_of(path)
        made = cls(str(path), str(top), prefix, repository, git_dir, base)
        try:
            made.cwd.mkdir(parents=True, exist_ok=True)
            if setup:
                await _set_up(setup, made.cwd)
                made = replace(made, base=await _commit_all(path, git_dir))  # what the set-up made is no change
                await git(path, "reset", "--quiet", made.base)
        except BaseException:
            await made.discard()
            raise
        return made

    async def _tree(self) -> str:
        if not os.path.isdir(self.path):
            raise Refused(f"the worktree {self.path} is gone; discard it")
        with scratch_index() as index:
            return await snapshot(Path(self.path), index, self.git_dir)

    async def diff(self) -> bytes:
        return await tree_diff(Path(self.project), self.base, await self._tree(), "--patch", "--binary")

    async def changed_files(self) -> list[str]:
        paths = await changed_paths(Path(self.project), self.base, await self._tree())
        return [shown(path.removeprefix(self.prefix)) for path in paths]

    async def apply(self, fence: Fence) -> list[str]:
        """Merge its changes into the user's files, all or nothing. The user's index is not touched."""
        top, theirs = Path(self.project), await self._tree()
        paths = await changed_paths(top, self.base, theirs)
        for path in paths:
            place = fence.resolve(str((top / path).parent)) / Path(path).name  # a link is replaced, not followed
            if objection := fence.objection_to_resolved(place, write=True):
                raise Refused(f"nothing was applied: {shown(path)} {objection}. Take the rest from the diff by hand")
        if not paths:
            return []
        async with _alone_in(self.repository):
            with scratch_index() as index:
                ours = await snapshot(top, index, await git_dir_of(top), fence.hidden)
                merged = await merged_tree(top, self.base, ours, theirs)
                await _check_writable(top, ours, merged)
                await check_out(top, index, ours, merged)
        return [shown(path.removeprefix(self.prefix)) for path in paths]

    async def discard(self) -> None:
        with suppress(GitFailed):
            await git(Path(self.project), "worktree", "remove", "--force", "--force", self.path)
        for folder in (self.path, self.git_dir):  # what git would not remove, or could not without its project
            shutil.rmtree(folder, ignore_errors=True)


async def _check_writable(top: Path, ours: str, merged: str) -> None:
    """Git would overwrite an ignored file without a word, and would stop half-way at a folder that it cannot write."""
    removed = set(await changed_paths(top, ours, merged, "--diff-filter=D"))
    in_the_way = []
    for path in await changed_paths(top, ours, merged, "--diff-filter=A"):
        steps = [top / each for each in (Path(path), *Path(path).parents[:-1])]
        files = [each for each in steps if each.is_symlink() or each.is_file()]
        files += [each for each in steps[0].rglob("*") if not each.is_dir()] if not files else []
        in_the_way += [name for each in files if (name := each.relative_to(top).as_posix()) not in removed]
    if in_the_way:
        raise Conflict(in_the_way)
    for path in await changed_paths(top, ours, merged):
        folder = next(each for each in (top / path).parents if each.is_dir())
        if not os.access(folder, os.W_OK):
            raise Refused(f"nothing was applied: you may not write in {folder}")


async def _commit_all(top: Path, git_dir: str, hidden: Iterable[Path] = ()) -> str:
    """A commit of all that is in `top`, on no branch."""
    with scratch_index() as index:
        tree = await snapshot(top, index, git_dir, hidden)
    try:
        parent = ["-p", await git_line(top, "rev-parse", "--verify", "--quiet", "HEAD")]
    except GitFailed:  # a repository with no commit yet
        parent = []
    return await git_line(top, "commit-tree", "--no-gpg-sign", "-m", "Uncommitted work", *parent, tree)


async def _set_up(command: str, cwd: Path) -> None:
    output = b""
    async with supervised(shell(command), os.environ, cwd, is_agent=False) as process:
        await process.stdin.aclose()
        async for data in process.stdout:
            output = (output + data)[-2000:]
        code = await process.wait()
    if code:
        tail = printable(masked(output.decode(errors="replace"))).strip()
        raise Refused(f"children.worktree_setup (`{command}`) exited with code {code}:\n{tail}")
