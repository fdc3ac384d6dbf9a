"""A checkout's present files as a git tree, and the way back. The user's own index is only read."""

import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.workspaces.git import changed_paths, git, git_line

_NOT_SPARSE = ("-c", "core.sparseCheckout=false")


@contextmanager
def scratch_index() -> Iterator[Path]:
    folder = folders.new_scratch()
    try:
        yield folder / "index"
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def all_but(top: Path, hidden: Iterable[Path]) -> list[str]:
    """Pathspecs that leave out those of `hidden` that lie in the repository, such as a home folder's keys."""
    places = {Path(os.path.realpath(path)) for path in hidden}
    names = [place.relative_to(top).as_posix() for place in places if top in place.parents]
    # Each is spelled as a pattern from its first character on, since `git add` fails at a plain name that is ignored.
    patterns = [re.sub(r"^.|[*?[\\]", r"\\\g<0>", name) for name in names]
    return [f":(top,exclude){pattern}{below}" for pattern in patterns for below in ("", "/*")]


async def snapshot(top: Path, index: Path, git_dir: str, hidden: Iterable[Path] = ()) -> str:
    """The tree of all that is in `top` now, less what is ignored or hidden. `index` is left to match it."""
    if os.path.exists(real := Path(git_dir, "index")):  # for its timestamps
        shutil.copy2(real, index)
    place, wanted = (f"--git-dir={git_dir}", f"--work-tree={top}", *_NOT_SPARSE), all_but(top, hidden)
    await _ready_for_adding(top, index, place, wanted)
    await git(top, *place, "add", "--all", "--", *wanted, index=index)
    return await git_line(top, *place, "write-tree", index=index)


async def _ready_for_adding(top: Path, index: Path, place: tuple[str, ...], wanted: list[str]) -> None:
    """Deal with what `git add` would overlook, or fail at."""

    async def update_index(option: str, rows: list[bytes]) -> None:
        if rows:
            await git(top, *place, "update-index", "-z", *option.split(), index=index, stdin=b"\0".join([*rows, b""]))

    listing = await git(top, *place, "ls-files", "-zv", "-co", "--exclude-standard", "--", *wanted, index=index)
    tagged = [(row[:1], row[2:]) for row in listing.split(b"\0")[:-1]]
    # Git may have been told not to look at a file. One that a sparse checkout lacks is no deletion, though.
    await update_index("--no-assume-unchanged --stdin", [name for tag, name in tagged if tag.islower()])
    present = [name for tag, name in tagged if tag in b"Ss" and os.path.lexists(top / os.fsdecode(name))]
    await update_index("--no-skip-worktree --stdin", present)
    # A new repository inside stands for its commit. `git add` fails at one that has none, unless it is listed already.
    if nested := [name[:-1] for tag, name in tagged if tag == b"?" and name.endswith(b"/")]:
        stand_in = (await git(top, *place, "hash-object", "-t", "tree", "--stdin")).strip()
        await update_index("--replace --index-info", [b"160000 %s\t%s" % (stand_in, name) for name in nested])


async def check_out(top: Path, index: Path, now: str, tree: str) -> None:
    """Turn the files from the snapshot `now` into `tree`, keeping what git would not: permissions and line ends."""
    modes, with_crlf = {}, set()
    for name in await changed_paths(top, now, tree, "--diff-filter=M"):
        if stat.S_ISREG(mode := (file := top / name).lstat().st_mode):
            modes[file] = stat.S_IMODE(mode)
            if _ends_lines_with_crlf(file) and b"\r" not in await git(top, "cat-file", "blob", f"{now}:{name}"):
                with_crlf.add(file)
    await git(top, *_NOT_SPARSE, "read-tree", "-m", "-u", now, tree, index=index)
    for file, mode in modes.items():
        with suppress(OSError):  # the changes have landed, and must not be reported as refused
            if file in with_crlf and not re.search(rb"[\r\0]", data := file.read_bytes()):
                file.write_bytes(data.replace(b"\n", b"\r\n"))
            file.chmod(_mode_after(mode, file.stat().st_mode))


def _mode_after(users: int, gits: int) -> int:
    """The user's permissions, but git's word on whether the file can be run: then by all who may read it."""
    if users & stat.S_IXUSR == gits & stat.S_IXUSR:
        return users
    return users | ((users & 0o444) >> 2) if gits & stat.S_IXUSR else users & ~0o111


def _ends_lines_with_crlf(file: Path) -> bool:
    data = file.read_bytes()
    return 0 < data.count(b"\r\n") == data.count(b"\n")
