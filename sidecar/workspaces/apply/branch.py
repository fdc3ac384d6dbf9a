"""`apply --branch`: a new branch of `HEAD` plus a child's changes alone. No file of the user's changes. It blocks."""

from collections.abc import Sequence
from pathlib import Path

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of
from sidecar.base.folders import scratch
from sidecar.base.text import listed, one_line
from sidecar.workspaces.apply.merging import Conflict, Merge
from sidecar.workspaces.apply.transaction import ApplyResult, Target, chosen
from sidecar.workspaces.blobs import Changes
from sidecar.workspaces.changes import folded, shown, snapshot_of
from sidecar.workspaces.git import IDENTITY, GitFailed, as_listing, git_dirs, git_line, run_git
from sidecar.workspaces.locks import explained
from sidecar.workspaces.survey import tracked
from sidecar.workspaces.worktree import Worktree


def make_branch(worktree: Worktree, branch: str, target: Target, paths: Sequence[str] = ()) -> ApplyResult:
    top = worktree.project
    ref = f"refs/heads/{branch}"
    try:
        git_line(top, "check-ref-format", ref if branch[:1] not in "-@" and branch != "HEAD" else "")
    except GitFailed:
        raise ConfigError(f"{one_line(branch, 100)!r} cannot be the name of a branch; try one like fix/login") from None
    for taken in git_line(top, "for-each-ref", "--format=%(refname)", "refs/heads").splitlines():
        if ref in (taken, *parents_of(taken)) or taken in parents_of(ref):
            raise Refused(f"no branch was made: {taken.removeprefix('refs/heads/')} exists. Choose another name")
    with explained("no branch was made"), scratch() as folder:
        work = snapshot_of(worktree)
        head = git_line(top, "rev-parse", "--verify", "--quiet", "HEAD", ok=(0, 1))
        changes = chosen(worktree, work, work.changes, paths, target)
        if inside := [name for name in changes if not set(worktree.meta.repositories).isdisjoint(parents_of(name))]:
            raise Refused(f"no branch was made: {listed(inside)} belongs to a submodule. Apply it to the files instead")
        if secret := [name for name in changes if name in (worktree.meta.env_files or ())]:
            raise Refused(f"no branch was made: {listed(secret)} holds your secrets. Name the other files")
        tree = _tree(worktree, head, changes, folder)
        if not changes or (head and tree == git_line(top, "rev-parse", "HEAD^{tree}")):
            raise Refused("no branch was made: the child has changed nothing that HEAD lacks")
        known = run_git(top, "var", "GIT_COMMITTER_IDENT", ok=(0, 128))
        message = one_line(worktree.meta.task, 72) or f"Changes of child {worktree.meta.child_id}"
        parent = ("-p", head) if head else ()
        commit = git_line(top, "commit-tree", "-m", message, *parent, tree, env=None if known else IDENTITY)
        git_line(top, "update-ref", ref, commit, "", env=None if known else IDENTITY)
    notes = [f"They are on the new branch {branch}. Your files are as they were."]
    if others := [name for name in (*work.withheld, *work.others) if name not in changes]:
        notes.append(f"Not on it, as ignored, protected or outside its folder: {listed(folded(others))}.")
    elif changes == work.changes:
        worktree.meta.untouched = True
        worktree.save()
    return ApplyResult(shown(worktree, changes), notes)


def _tree(worktree: Worktree, head: str, changes: Changes, folder: Path) -> str:
    """The files concerned are checked out and added again, so that filters and line ends work as for the user."""
    (files := folder / "files").mkdir()
    place = (f"--git-dir={git_dirs(worktree.project)[0]}", "--work-tree=.", "-c", "core.sparseCheckout=false")

    def git(*args: str, stdin: bytes = b"") -> bytes:
        return run_git(files, *place, *args, env={"GIT_INDEX_FILE": str(folder / "index")}, stdin=stdin)

    git("read-tree", head or "--empty")
    near = {each for name in changes for each in (name, *parents_of(name))}
    names = [name for name, _ in tracked(git("ls-files", "--stage", "-z"))]
    concerned = [name for name in names if name in near or not changes.keys().isdisjoint(parents_of(name))]
    git("checkout-index", "-z", "--stdin", stdin=as_listing(concerned))
    try:
        moves = Merge(worktree.store, files, worktree.project, list).moves(changes)
    except Conflict as conflict:
        raise Conflict(
            conflict.paths,
            f"no branch was made: the changes in {listed(conflict.paths)} do not fit HEAD; they may build on your "
            "uncommitted work. Commit that first, or apply them to the files",
        ) from None
    worktree.store.write({name: move.new for name, move in moves.items()}, files)
    git(
        "update-index",
        "--add",
        "--remove",
        "--replace",
        "-z",
        "--stdin",
        stdin=as_listing(sorted(moves, key=lambda name: bool(moves[name].new))),
    )
    return git("write-tree", "--missing-ok").decode().strip()
