"""Running git for the pool, without the repository's hooks."""

import os
import shutil
import subprocess
from collections.abc import Iterable
from pathlib import Path

import anyio

from sidecar.base.errors import Refused
from sidecar.base.text import one_line

_QUIET = ["-c", f"core.hooksPath={os.devnull}", "-c", "core.fsmonitor=false", "-c", "core.quotePath=false"]
_QUIET += ["-c", "core.splitIndex=false", "-c", "core.safecrlf=false", "-c", "gc.auto=0"]
_QUIET += ["-c", "safe.bareRepository=explicit"]  # or git would obey the config of one that a child has planted
_IDENTITY = {
    f"GIT_{role}_{part}": value
    for role in ("AUTHOR", "COMMITTER")
    for part, value in (("NAME", "acp-sidecar"), ("EMAIL", "acp-sidecar@localhost"))
}
_INHERITED_PLACES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
PLAIN_DIFF = ("--no-ext-diff", "--no-textconv")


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


async def tree_diff(cwd: Path, old: str, new: str, *options: str, paths: Iterable[str] = ()) -> bytes:
    return await git(cwd, "diff-tree", "-r", *PLAIN_DIFF, *options, old, new, "--", *paths)


async def changed_paths(top: Path, old: str, new: str, *options: str) -> list[str]:
    names = await tree_diff(top, old, new, "--name-only", "-z", *options)
    return [os.fsdecode(name) for name in names.split(b"\0")[:-1]]
