"""Running git for the pool, without the repository's hooks."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.text import clip, defused, framed, one_line
from sidecar.permissions.fence import Fence

_QUIET = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]
_QUIET += ["-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "-c", "gc.auto=0"]
_QUIET += ["-c", "safe.bareRepository=explicit"]  # or git would obey the config of one that a child has planted
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "acp-sidecar"), ("EMAIL", "acp-sidecar@localhost"))
}
_INHERITED_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
_PLAIN_DIFF = ("--no-ext-diff", "--no-textconv")
ATTACHED_DIFF_CHARS = 200_000


class GitFailed(Refused):
    pass


async def git(cwd: Path, *args: str, index: Path | None = None, stdin: bytes | None = None) -> bytes:
    """Its output. It runs to its end even under cancellation, so that it leaves no lock or half-written tree."""
    if shutil.which("git") is None:
        raise Refused("git is not installed, and worktrees and diffs need it")
    env = {name: value for name, value in os.environ.items() if name not in _INHERITED_PLACES} | _IDENTITY
    env |= {"GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"} | ({"GIT_INDEX_FILE": str(index)} if index else {})
    try:
        with anyio.CancelScope(shield=True):
            done = await anyio.run_process(
                ["git", *_QUIET, *args],
                cwd=cwd,
                env=env,
                input=stdin,
                stdin=None if stdin else subprocess.DEVNULL,  # ours may carry a protocol
                check=False,
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        raise GitFailed(f"git could not run in {cwd}: {error}") from None
    if done.returncode:
        raise GitFailed(f"git failed: {one_line(done.stderr.decode(errors='replace'), 600)}")
    return done.stdout


async def git_line(cwd: Path, *args: str, index: Path | None = None) -> str:
    return os.fsdecode(await git(cwd, *args, index=index)).removesuffix("\n")


async def top_of(cwd: Path, purpose: str) -> Path:
    try:
        return Path(await git_line(cwd, "rev-parse", "--show-toplevel"))
    except GitFailed as error:
        raise Refused(f"{purpose} needs a git repository, and {cwd} is not in one ({error}). Run `git init`") from None


async def git_dir_of(top: Path) -> str:
    return await git_line(top, "rev-parse", "--absolute-git-dir")


@contextmanager
def scratch_index() -> Iterator[Path]:
    folder = folders.new_scratch()
    try:
        yield folder / "index"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _all_but(top: Path, hidden: Iterable[Path]) -> list[str]:
    """Pathspecs that leave out those of `hidden` that lie in the repository, such as a home folder's keys."""
    places = {Path(os.path.realpath(path)) for path in hidden}
    names = [place.relative_to(top).as_posix() for place in places if top in place.parents]
    # Each is spelled as a pattern from its first character on, since `git add` fails at a plain name that is ignored.
    patterns = [re.sub(r"^.|[*?[\\]", r"\\\g<0>", name) for name in names]
    return [f":(top,exclude){pattern}{below}" for pattern in patterns for below in ("", "/*")]


async def snapshot(top: Path, index: Path, git_dir: str, hidden: Iterable[Path] = ()) -> str:
    """The tree of all that is in `top` now, less what is ignored or hidden. The real index is only read."""
    if os.path.exists(real := Path(git_dir, "index")):
        shutil.copy2(real, index)
    place = (f"--git-dir={git_dir}", f"--work-tree={top}")
    await git(top, *place, "add", "--all", "--", *_all_but(top, hidden), index=index)
    return await git_line(top, *place, "write-tree", index=index)


async def tree_diff(cwd: Path, old: str, new: str, *options: str, paths: Iterable[str] = ()) -> bytes:
    return await git(cwd, "diff-tree", "-r", *_PLAIN_DIFF, *options, old, new, "--", *paths)


async def attached_diff(fence: Fence, ref: str) -> str:
    """The changes in the working folder since `ref`, new files included, or those of a range `A..B`."""
    cwd = fence.roots[0]
    top = await top_of(cwd, "attaching a diff")
    shown = _all_but(top, fence.hidden)
    try:
        if ref.startswith("-") or ":" in ref:
            raise GitFailed
        if ".." in ref:
            patch = await git(cwd, "diff", *_PLAIN_DIFF, "--no-color", "--relative", ref, "--", *shown)
        else:
            old = await git_line(cwd, "rev-parse", "--verify", "--quiet", f"{ref}^{{tree}}")
    except GitFailed:
        raise Refused(f"{one_line(ref, 100)!r} is no git ref here; give a branch, a commit or HEAD") from None
    if ".." not in ref:
        with scratch_index() as index:
            now = await snapshot(top, index, await git_dir_of(top), fence.hidden)
        patch = await tree_diff(cwd, old, now, "--patch", "--find-renames", "--relative", paths=shown)
    text = clip(patch.decode(errors="replace"), ATTACHED_DIFF_CHARS) or "There are no changes."
    return framed("attached-diff", defused(text), ref=ref)
