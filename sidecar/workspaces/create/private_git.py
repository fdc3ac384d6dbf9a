"""A child's own git folders. They borrow the user's objects and settings, and can change nothing of the user's.

Git runs in one only while it is made. Once a child has had it, its filters and hooks are that child's code.
"""

import os
import re
import shutil
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from sidecar.base.files import read_file, replace_file
from sidecar.workspaces.copying import linked
from sidecar.workspaces.env_files import put_stand_ins
from sidecar.workspaces.git import IDENTITY, GitFailed, as_listing, git_dirs, git_line, names_in, run_git
from sidecar.workspaces.survey import make_repository

UNCOMMITTED = "Uncommitted work"
_OWN = ("index", "info/sparse-checkout", "config.worktree", "MERGE_HEAD", "MERGE_MSG", "git-crypt")
_SHARED = ("hooks", "info/exclude", "info/attributes", "shallow", "git-crypt")
_LARGEST_CONFIG = 1 << 20
_SETTINGS = """
[core]
    bare = false
    checkStat = minimal  # a copy has other inodes and change times than the index knows
    trustCtime = false
    fsmonitor = false
    untrackedCache = false
    splitIndex = false
[commit]
    gpgSign = false  # the keys are hidden
[tag]
    gpgSign = false
[gc]
    auto = 0
[maintenance]
    auto = false
[lfs]
    storage = lfs
"""


@dataclass(frozen=True)
class Origin:
    """The state of one of the user's repositories."""

    own: Path
    common: Path
    head: str
    refs: bytes
    object_format: str
    author: tuple[str, str]

    @classmethod
    def of(cls, top: Path) -> "Origin":
        branch = git_line(top, "symbolic-ref", "--quiet", "HEAD", ok=(0, 1))
        refs = run_git(top, "for-each-ref", "--format=%(objectname) %(refname)").splitlines(keepends=True)
        told = run_git(
            top, "config", "-z", "--get-regexp", r"^(user\.(name|email)|extensions\.objectformat)$", ok=(0, 1)
        )
        settings = dict(row.partition("\n")[::2] for row in names_in(told))
        name = IDENTITY["GIT_AUTHOR_NAME"]
        email = IDENTITY["GIT_AUTHOR_EMAIL"]
        return cls(
            *git_dirs(top),
            f"ref: {branch}" if branch else git_line(top, "rev-parse", "HEAD"),
            b"".join(row for row in refs if not row.endswith(b" refs/stash\n")),
            settings.get("extensions.objectformat", "sha1"),
            (settings.get("user.name", name), settings.get("user.email", email)),
        )

    def stamp(self) -> str:
        """Changes when a git folder made from it would."""
        parts = [*(self.own / name for name in _OWN[1:]), *(self.common / name for name in _SHARED)]
        parts += (self.common / "hooks").glob("*")
        return repr((self, [(part, part.stat().st_mtime_ns) for part in sorted(parts) if part.exists()]))


def make_private(origin: Origin, folder: Path, link: Path) -> None:
    """`link` is where the user's git folder is found, also from a sandbox in which the workspace covers it."""
    make_repository(folder)
    shared_indexes = [file.name for file in origin.own.glob("sharedindex.*")]
    for source, names in ((origin.common, _SHARED), (origin.own, (*_OWN, *shared_indexes))):
        for name in names:
            (folder / name).parent.mkdir(exist_ok=True)
            with suppress(FileNotFoundError, PermissionError):
                if (source / name).is_dir():
                    shutil.copytree(source / name, folder / name, dirs_exist_ok=True, ignore_dangling_symlinks=True)
                else:
                    shutil.copy2(source / name, folder / name)
    put_stand_ins(folder, ["config.worktree"], ())
    (folder / "HEAD").write_bytes(os.fsencode(f"{origin.head}\n"))
    (folder / "packed-refs").write_bytes(origin.refs)
    (folder / "objects/info/alternates").write_bytes(os.fsencode(f"{link}/objects\n"))  # LFS looks beside it too
    config = [
        f"[include]\n    path = {_quoted(link / 'config')}\n    path = config.worktree",
        f"[user]\n    name = {_quoted(origin.author[0])}\n    email = {_quoted(origin.author[1])}",
        _SETTINGS,
    ]
    if origin.object_format != "sha1":
        config.append(
            f"[core]\n    repositoryFormatVersion = 1\n[extensions]\n    objectFormat = {origin.object_format}"
        )
    (folder / "config").write_bytes(os.fsencode("\n".join([*config, ""])))


def share_objects(earlier: Path, checkout: Path, prefix: str, same: set[str]) -> None:
    """Link to an earlier frozen copy's objects of the files that are the `same`, so that git stores them once."""
    source = earlier / ".git/objects"
    target = checkout / ".git/objects"
    stored = {file.parent.name + file.name for file in source.glob("??/*")}
    if not stored:
        return
    with suppress(GitFailed):
        for row in names_in(run_git(earlier, "ls-files", "--stage", "-z")):
            facts, _, name = row.partition("\t")
            blob = facts.split()[1]
            if blob in stored and prefix + name in same:
                (target / blob[:2]).mkdir(exist_ok=True)
                linked(source, f"{blob[:2]}/{blob[2:]}", target)


def relink(root: Path, repository: str, frozen: Path) -> None:
    """Have a git folder below `root` find the user's through `frozen`, if it names that at another path."""
    for name, present in (("objects/info/alternates", str(frozen)), ("config", _quoted(frozen)[1:-1])):
        path = f"{repository}/.git/{name}".lstrip("/")
        with suppress(OSError):  # a layer may have no such file, and a child may have put anything there
            text = os.fsdecode(read_file(root, path, _LARGEST_CONFIG))
            for earlier in re.findall(rf'(?m)(?:^|path = ")(/.*/{re.escape(frozen.name)})/origin/', text)[:1]:
                if earlier != present:
                    replace_file(root, path, os.fsencode(text.replace(earlier, present)))


def exclude(folder: Path, name: str) -> None:
    with open(folder / "info/exclude", "ab") as rules:
        rules.write(os.fsencode("\n/" + re.sub(r"[][*?\\ ]", r"\\\g<0>", name) + "\n"))


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'


def commit_all(top: Path, left_out: list[str]) -> str | None:
    """Commit the user's uncommitted work, so that a child's `git diff` shows its own and its `git reset` loses none.

    `left_out` are tracked files that the copy lacks, but that were not deleted. Returns why it could not be done.
    """
    quietly = ("-c", "core.sparseCheckout=false", "-c", "core.logAllRefUpdates=false", "-c", "core.compression=1")
    try:
        if left_out:
            run_git(top, *quietly, "update-index", "-z", "--skip-worktree", "--stdin", stdin=as_listing(left_out))
        if (top / ".git/MERGE_HEAD").exists():  # the child may be there to finish the merge
            return None
        run_git(top, *quietly, "add", "--all")
        tree = git_line(top, "write-tree", "--missing-ok")
        parent = git_line(top, "rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
        if not parent or tree != git_line(top, "rev-parse", "HEAD^{tree}"):
            words = ("commit-tree", "--no-gpg-sign", "-m", UNCOMMITTED, *(("-p", parent) if parent else ()))
            run_git(top, *quietly, "update-ref", "HEAD", git_line(top, *words, tree, env=IDENTITY))
    except GitFailed as error:
        return str(error)
    return None
