"""Which of a child's new files git ignores. Git is asked in a scratch folder, never in one of the child's."""

import shutil
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from sidecar.base.files import folder_of, open_regular, parents_of, status
from sidecar.workspaces.copying import copy_files
from sidecar.workspaces.git import GitFailed, as_listing, names_in, run_git
from sidecar.workspaces.survey import empty_repository
from sidecar.workspaces.worktree import Worktree


def ignored_among(worktree: Worktree, new: Iterable[str], written: Collection[str], deleted: set[str]) -> set[str]:
    """Those that the ignore files name, unless the child has added them to git all the same."""
    ignored: set[str] = set()
    left = set(new)
    for repository in sorted(worktree.meta.repositories, key=len, reverse=True):
        prefix = f"{repository}/" if repository else ""
        names = [name.removeprefix(prefix) for name in left if name.startswith(prefix)]
        left -= {prefix + name for name in names}
        if not names:
            continue
        rules = {f"{prefix}{folder}/.gitignore" for name in names for folder in parents_of(name)}
        rules = (rules | {f"{prefix}.gitignore"}) - deleted
        with empty_repository() as git_dir:
            tree = git_dir.with_name("tree")
            for rule in rules:
                source = worktree.written if rule in written else _source_of(worktree, rule)
                if source:
                    copy_files(source, [rule], tree)
            (tree / prefix).mkdir(parents=True, exist_ok=True)
            _lend_settings(worktree, prefix, git_dir)
            ignored |= {prefix + name for name in _ask_git(worktree, prefix, names, tree, git_dir)}
    return ignored


def _source_of(worktree: Worktree, rule: str) -> Path | None:
    """The folder that has an ignore file which the child did not write.

    That of `.venv` or `.pytest_cache` is itself ignored, so it is among the user's ignored files.
    """
    for folder in (worktree.base, *worktree.ignored):
        if status(folder, rule):
            return folder
    with suppress(OSError):  # the workspace has no copy of it, and one that the user has made since does not count
        if (found := status(worktree.project, rule)) and found.st_mtime < worktree.meta.created:
            return worktree.project
    return None


def _ask_git(worktree: Worktree, prefix: str, names: list[str], tree: Path, git_dir: Path) -> set[str]:
    place = (f"--git-dir={git_dir}", "--work-tree=.")
    asked = as_listing(f"./{name}" for name in names)
    said = run_git(tree / prefix, *place, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, ok=(0, 1))
    found = {name.removeprefix("./") for name in names_in(said)}
    if found:
        with suppress(OSError, GitFailed), folder_of(worktree.written, f"{prefix}.git/index") as index:
            with open_regular(*index) as theirs, open(git_dir / "index", "wb") as ours:
                shutil.copyfileobj(theirs, ours)
            found -= set(names_in(run_git(tree / prefix, *place, "ls-files", "-z")))
    return found


def _lend_settings(worktree: Worktree, prefix: str, git_dir: Path) -> None:
    """The user's own ignore rules and the format of the index, from a git folder that no child has had."""
    source = (worktree.frozen or Path()) / "files" / prefix / ".git"
    (git_dir / "info").mkdir()
    with suppress(OSError):
        shutil.copyfile(source / "info/exclude", git_dir / "info/exclude")
    with suppress(GitFailed):
        asked = ("config", "--includes", f"--file={source / 'config'}", "-z", "--get-regexp")
        rows = names_in(run_git(git_dir, *asked, r"^(core\.excludesfile|extensions\.objectformat)$", ok=(0, 1)))
        settings = dict(row.partition("\n")[::2] for row in rows)
        if "extensions.objectformat" in settings:
            settings["core.repositoryformatversion"] = "1"
        for key, value in sorted(settings.items()):
            run_git(git_dir.parent, "config", f"--file={git_dir / 'config'}", key, value)
