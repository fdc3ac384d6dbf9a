"""`--branch`: children's commits on top of one of the user's. No file of the user's changes. It blocks."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from pathlib import Path

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of
from sidecar.base.text import listed, one_line
from sidecar.workspaces.apply.accounts import applied_at, with_earlier
from sidecar.workspaces.apply.batch import Batch
from sidecar.workspaces.apply.commits import Commit, own_commits
from sidecar.workspaces.apply.committed import Git, index_of
from sidecar.workspaces.apply.merging import Conflict, Merge
from sidecar.workspaces.apply.messages import message_for, through_hook
from sidecar.workspaces.apply.part import Part, ignored_start
from sidecar.workspaces.apply.stand_ins import require_no_stand_ins
from sidecar.workspaces.apply.target import State
from sidecar.workspaces.apply.transaction import ApplyResult, require_state
from sidecar.workspaces.blobs import Change, Changes, File, composed, versions_in
from sidecar.workspaces.changes import folded, shown, snapshot_of
from sidecar.workspaces.git import IDENTITY, GitFailed, as_listing, git_line, head_of, names_in, run_git
from sidecar.workspaces.kinds import worktree_at
from sidecar.workspaces.locks import explained
from sidecar.workspaces.scope import in_scope
from sidecar.workspaces.worktree import Worktree


@dataclass
class Branch:
    name: str
    message: str | None
    """For uncommitted work."""
    tip: str
    """Nothing in a repository with no commit."""
    exists: bool = False

    @classmethod
    def new(cls, top: Path, name: str, message: str | None = None) -> "Branch":
        """It is made only when it gets a commit."""
        ref = f"refs/heads/{name}"
        try:
            git_line(top, "check-ref-format", ref if name[:1] not in "-@" and name != "HEAD" else "")
        except GitFailed:
            raise ConfigError(
                f"{one_line(name, 100)!r} cannot be the name of a branch; try one like fix/login"
            ) from None
        for taken in git_line(top, "for-each-ref", "--format=%(refname)", "refs/heads").splitlines():
            if ref in (taken, *parents_of(taken)) or taken in parents_of(ref):
                raise Refused(f"no branch was made: {taken.removeprefix('refs/heads/')} exists. Choose another name")
        return cls(name, message, head_of(top))


def require_committable(part: Part) -> None:
    meta = part.worktree.meta
    if part.target.parent:
        raise Refused(f"no branch was made: this work belongs in {part.target.name}. Apply it there first")
    if inside := [name for name in part.changes if not set(meta.repositories).isdisjoint(parents_of(name))]:
        raise Refused(f"no branch was made: {listed(inside)} belongs to a submodule. Apply it to the files instead")
    if secret := [name for name in part.changes if name in (meta.env_files or ())]:
        raise Refused(f"no branch was made: {listed(secret)} holds your secrets. Name the other files")
    if forced := [name for name, (old, _) in part.changes.items() if not old and ignored_start(part.worktree, name)]:
        raise Refused(f"no branch was made: the child has added your ignored {listed(forced)}. Name the other files")


def add_to(branch: Branch, parts: Sequence[Part], start: Changes, checked: State | None) -> list[ApplyResult]:
    """All or nothing. `start` leads from the user's files to the branch's, and is in the first part's store."""
    top = parts[0].worktree.project
    with explained("no branch was made"), index_of(top, branch.tip) as (git, files):
        batch = Batch(parts[0].worktree.store, start)
        writer = _Writer(batch, git, files, top, branch)
        for part in parts:
            before = dict(batch.moves)
            batch.add(part)
            writer.write(part, before, batch.steps[-1][1])
        require_state(parts[0].target, checked)
        if writer.tip != branch.tip:
            expected = branch.tip if branch.exists else ""
            git_line(top, "update-ref", f"refs/heads/{branch.name}", writer.tip, expected, env=writer.identity)
            branch.tip = writer.tip
            branch.exists = True
    if not branch.exists:
        raise Refused("no branch was made: the child has changed nothing that HEAD lacks")
    return [_concluded(part, branch) for part in parts]


def _concluded(part: Part, branch: Branch) -> ApplyResult:
    work = part.work
    notes = []
    if others := [name for name in (*work.withheld, *work.others) if name not in part.changes]:
        notes.append(f"Not on it, as ignored, protected or outside its folder: {listed(folded(others))}.")
    if not part.rest:
        part.worktree.meta.untouched = not others
        part.worktree.meta.on_branch = branch.name
        part.worktree.save()
    return ApplyResult(shown(part.worktree, part.changes), notes)


def tasks_of(plan: Worktree) -> list[Worktree]:
    """Those that were applied to a plan's copy, in that order."""
    found = (worktree_at(folder) for folder in plan.folder.parent.glob("[!.]*"))
    joined = [each for each in found if each and each.meta.parent == plan.folder.name and each.meta.landings]
    return sorted(joined, key=applied_at)


def _commits_of(worktree: Worktree) -> list[tuple[Commit, str]]:
    """With the task of each. A plan has those of its tasks, and for what one left uncommitted, one with no message."""
    if not worktree.meta.is_plan:
        return [(commit, worktree.meta.task) for commit in own_commits(worktree)]
    commits = []
    for task in tasks_of(worktree):
        own = own_commits(task)
        committed = reduce(composed, (each.changes for each in own), Changes())
        taken_back = {name: Change(new, old) for name, (old, new) in committed.items()}
        rest = composed(taken_back, with_earlier(task, snapshot_of(task).changes))
        for commit in (*own, Commit("", {}, rest)):
            worktree.store.adopt(task.store, versions_in(commit.changes))
            commits.append((commit, task.meta.task))
    return commits


class _Writer:
    def __init__(self, batch: Batch, git: Git, files: Path, top: Path, branch: Branch) -> None:
        self._store = batch.store
        self._git = git
        self._files = files
        self._top = top
        self._tree = git("write-tree", "--missing-ok").decode().strip()
        self._signs = git_line(top, "config", "--type=bool", "commit.gpgSign", ok=(0, 1)) == "true"
        self.identity = {} if run_git(top, "var", "GIT_COMMITTER_IDENT", ok=(0, 128)) else IDENTITY
        self._message = branch.message
        self.tip = branch.tip

    def write(self, part: Part, before: Changes, moves: Changes) -> None:
        """The child's commits as far as they still fit, and then one for whatever else `moves` holds."""
        worktree = part.worktree
        made: Changes = {}
        for commit, task in _commits_of(worktree):
            self._store.adopt(worktree.store, versions_in(commit.changes))
            step = self._fitted(part, commit.changes, composed(before, made), moves)
            self._commit({name: move.new for name, move in step.items()}, commit, task)
            made = composed(made, step)
        rest = {name: move.old for name, move in made.items()} | {name: move.new for name, move in moves.items()}
        self._commit(rest, Commit("", {}, {}), worktree.meta.task)

    def _fitted(self, part: Part, changes: Changes, ahead: Changes, final: Changes) -> Changes:
        """A file that conflicts, or that git filters, is given its final version at once."""
        changes = {name: change for name, change in changes.items() if _may_be_committed(part, name, change)}
        for name in _ignored(self._top, changes.keys() - part.changes.keys()):  # the diff has never shown it
            del changes[name]
        listing = self._git("check-attr", "--cached", "-z", "--stdin", "filter", stdin=as_listing(changes))
        fields = names_in(listing)
        filtered = {name for name, value in zip(fields[::3], fields[2::3], strict=True) if value != "unspecified"}
        merge = Merge(self._store, part.target.root, self._top, ahead=ahead)
        moves: Changes = {}
        for name, change in changes.items():
            with suppress(Conflict):
                if name not in filtered:
                    moves |= merge.moves({name: change})
                    continue
            if name in final:
                moves[name] = final[name]
        return moves

    def _commit(self, files: dict[str, File | None], commit: Commit, task: str) -> None:
        self._store.write(files, self._files)
        names = sorted(files, key=lambda name: bool(files[name]))
        self._git("update-index", "--add", "--remove", "--replace", "-z", "--stdin", stdin=as_listing(names))
        tree = self._git("write-tree", "--missing-ok").decode().strip()
        if tree == self._tree:
            return
        message = commit.message or through_hook(self._top, self._message or message_for(self._top, task, files))
        options = ["-S"] if self._signs else []
        if self.tip:
            options += ["-p", self.tip]
        text = message.encode(errors="surrogateescape")
        made = run_git(self._top, "commit-tree", *options, tree, env=self.identity | commit.author, stdin=text)
        self.tip = made.decode().strip()
        self._tree = tree


def _ignored(top: Path, names: set[str]) -> set[str]:
    """By the user's rules. All of them, if git cannot say."""
    if not names:
        return names
    asked = as_listing(f"./{name}" for name in names)
    try:
        said = run_git(top, "check-ignore", "--no-index", "-z", "--stdin", stdin=asked, ok=(0, 1))
    except GitFailed:
        return names
    return {name.removeprefix("./") for name in names_in(said)}


def _may_be_committed(part: Part, name: str, change: Change) -> bool:
    """What lands, and what only the child's commits ever had. Never a stand-in."""
    worktree = part.worktree
    work = part.work
    if name not in part.changes:
        is_known = work.is_source(name) or name in work.withheld or name in work.others
        is_plain = not any(each.casefold() in ("", ".", "..", ".git") for each in name.split("/"))
        if is_known or name in (worktree.meta.env_files or ()) or not (is_plain and in_scope(worktree.meta)(name)):
            return False
    try:
        require_no_stand_ins(worktree, {name: change}, "")
    except Refused:
        return False
    return True
