"""The commits that a child has made. Git reads a copy of their objects, and never the child's own folder. It blocks."""

import os
import re
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from sidecar.base.errors import Refused
from sidecar.base.files import read_file, walk
from sidecar.base.folders import scratch
from sidecar.workspaces.blobs import BlobStore, Change, Changes, File, changes_from
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.create.private_git import UNCOMMITTED
from sidecar.workspaces.git import IDENTITY, git_dirs, names_in, run_git
from sidecar.workspaces.metadata import read_json, write_json
from sidecar.workspaces.survey import make_repository
from sidecar.workspaces.worktree import Worktree

_FILE_NAME = "commits.json"
_MOST_COMMITS = 500
_LARGEST_LIST_OF_REFS = 64 << 20
_OBJECT_FILE = re.compile(r"(?:[0-9a-f]{2}/[0-9a-f]+|pack/[\w-]+\.(?:pack|idx))")


class Commit(NamedTuple):
    message: str
    author: dict[str, str]
    """Git's variables for that. Empty for the user."""
    changes: Changes


def own_commits(worktree: Worktree) -> list[Commit]:
    """Oldest first. Their versions are in the worktree's store. If git cannot read them, there are none."""
    stored = read_json(worktree.folder / _FILE_NAME) or []
    commits = [Commit(message, author, changes_from(changes)) for message, author, changes in stored]
    with suppress(Refused, OSError, ValueError):
        if worktree.has_files:
            commits += [each for each in _in_files(worktree) if each not in commits]
    return commits


def keep_commits(worktree: Worktree) -> None:
    if commits := own_commits(worktree):
        write_json(worktree.folder / _FILE_NAME, commits)


def _tip(*roots: Path) -> str:
    """The commit at `HEAD`. A file of an earlier root hides that of a later one."""

    def text(name: str) -> str:
        for root in roots:
            with suppress(OSError):
                return os.fsdecode(read_file(root, f".git/{name}", _LARGEST_LIST_OF_REFS))
        return ""

    tip = text("HEAD").strip()
    if tip.startswith("ref: refs/") and ".." not in tip:
        ref = tip.removeprefix("ref: ")
        packed = re.search(rf"(?m)^(\w+) {re.escape(ref)}$", text("packed-refs"))
        tip = text(ref).strip() or (packed[1] if packed else "")
    return tip if re.fullmatch(r"[0-9a-f]{40}", tip) else ""


def _in_files(worktree: Worktree) -> list[Commit]:
    assert worktree.frozen
    frozen = worktree.frozen / "files"
    tip = _tip(worktree.written, worktree.base)
    start = _tip(frozen)
    if tip in ("", start):
        return []
    with scratch() as folder:
        make_repository(folder)
        for root in dict.fromkeys((worktree.written, worktree.base)):
            names = (name for name, _ in walk(root, start=".git/objects"))
            wanted = [name for name in names if _OBJECT_FILE.fullmatch(name.removeprefix(".git/objects/"))]
            if root != frozen:
                copy_files(root, [name for name in wanted if not (folder / name).exists()], folder)
        common = git_dirs(worktree.project)[1]
        borrowed = [folder / ".git/objects", frozen / ".git/objects", common / "objects"]
        (folder / "objects/info/alternates").write_bytes(b"".join(bytes(each) + b"\n" for each in borrowed))
        with suppress(FileNotFoundError):
            (folder / "shallow").write_bytes((common / "shallow").read_bytes())
        return _read_commits(folder, tip, start, worktree.store)


def _read_commits(folder: Path, tip: str, start: str, store: BlobStore) -> list[Commit]:
    def git(*args: str) -> bytes:
        return run_git(folder, "--git-dir=.", "--no-replace-objects", *args)

    span = f"{start}..{tip}" if start else tip
    options = ("-z", "--first-parent", "--reverse", "--no-show-signature", "--date=raw", "--encoding=UTF-8")
    fields = names_in(git("log", *options, f"-{_MOST_COMMITS}", "--format=%H%x00%P%x00%an%x00%ae%x00%ad%x00%B", span))
    commits = []
    for number in range(0, len(fields), 6):
        commit, parents, name, email, date, message = fields[number : number + 6]
        is_ours = email == IDENTITY["GIT_AUTHOR_EMAIL"]
        if is_ours and message.strip() == UNCOMMITTED:  # a set-up's
            continue
        sides = [*parents.split()[:1], commit]
        rows = names_in(git("diff-tree", "-r", "-z", "--root", "--no-commit-id", "--no-renames", *sides))
        changes = {}
        for facts, path in zip(rows[::2], rows[1::2], strict=True):
            old_mode, new_mode, old, new, _ = facts.removeprefix(":").split()
            versions = [
                File(int(mode, 8), store.add(git("cat-file", "blob", blob))) if mode.startswith(("10", "12")) else None
                for mode, blob in ((old_mode, old), (new_mode, new))
            ]
            changes[path] = Change(*versions)
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email, "GIT_AUTHOR_DATE": date}
        commits.append(Commit(message, {} if is_ours else author, changes))
    return commits
