"""`apply` and `undo`: what changes where, and what the worktrees are afterwards. All of this blocks."""

import os
import stat
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

from sidecar.base.errors import Refused
from sidecar.base.files import parents_of, status, walk
from sidecar.base.text import listed
from sidecar.toolchains.project import Project
from sidecar.toolchains.refresh import Changed, advice
from sidecar.workspaces.apply.accounts import landed, read_account, write_account
from sidecar.workspaces.apply.batch import Batch
from sidecar.workspaces.apply.journal import Journal, Update
from sidecar.workspaces.apply.keeping import let_files_go
from sidecar.workspaces.apply.merging import Conflict, Merge
from sidecar.workspaces.apply.part import Part, require_within_fence
from sidecar.workspaces.apply.recovery import recover_in
from sidecar.workspaces.apply.target import State, Target
from sidecar.workspaces.authorship import note_written
from sidecar.workspaces.blobs import Change, Changes, alike, changes_from, versions_in
from sidecar.workspaces.changes import folded, shown
from sidecar.workspaces.locks import explained
from sidecar.workspaces.metadata import JOURNALS
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import differing
from sidecar.workspaces.worktree import Worktree


@dataclass(frozen=True)
class ApplyResult:
    files: list[str]
    notes: list[str] = field(default_factory=list)


class Moved(Refused):
    """The target is no longer as it was when it was checked."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        super().__init__(
            f"nothing was applied: {listed(self.names, 5)} kept changing while the merged files were checked. Try "
            "again when it is still, have git ignore it, or add --no-check"
        )


def require_state(target: Target, checked: State | None) -> None:
    if checked is not None and (names := differing(checked, target.state())):
        raise Moved(names)


def apply(parts: Sequence[Part], checked: State | None = None) -> list[ApplyResult]:
    """All or nothing. They have one target, which must be in the state `checked`. Raises Conflict and Moved."""
    first = parts[0].worktree
    target = parts[0].target
    name = os.urandom(4).hex()
    with explained("nothing was applied"):
        earlier = [landed(part.worktree) for part in parts]
        with alone_in(first, target):
            require_state(target, checked)
            batch = Batch(first.store)
            for part in parts:
                batch.add(part)
            if not target.parent:
                note_written(first.folder.parents[1], first.project, batch.moves)
            updates = [_accounted(part, moves, batch, name) for part, moves in batch.steps]
            left = [_left_behind(part, taken) for part, taken in zip(parts, earlier, strict=True)]
            notes = _write(target, name, batch.moves, {}, updates)
    results = [_concluded(*step, *names) for step, names in zip(batch.steps, left, strict=True)]
    results[0].notes[:0] = notes
    return results


def _accounted(part: Part, moves: Changes, batch: Batch, name: str) -> Update:
    worktree = part.worktree
    worktree.store.adopt(batch.store, versions_in(moves))
    folders = _folders(part.target.root, moves)
    write_account(worktree, name, {"work": part.changes, "moves": moves, "into": part.target.name, "folders": folders})
    landings = list(worktree.meta.landings)
    if part.changes:
        landings.append(name)
    return Update(worktree, {"state": "open" if part.rest else "applied", "landings": landings, "undone_in_vain": ""})


def _left_behind(part: Part, taken: Changes) -> tuple[list[str], list[str]]:
    """Its withheld files and its ignored ones, less those that land or have landed."""
    work = part.work

    def has_landed(name: str) -> bool:
        return name in taken and alike(taken[name].new, part.worktree.store.take(*work.others[name], keep=False))

    withheld = [name for name in work.withheld if name not in part.changes and name not in taken]
    return withheld, [name for name in work.others if name not in part.changes and not has_landed(name)]


def _concluded(part: Part, moves: Changes, withheld: list[str], others: list[str]) -> ApplyResult:
    worktree = part.worktree
    notes = []
    if moves and not part.target.parent:
        notes += _what_to_run(worktree, part.work, part.changes)
    if part.changes and not moves:
        notes.append(f"No file had to change: {part.target.name} had these changes already.")
    if part.rest:
        notes.append(f"Not applied yet: {listed(folded(shown(worktree, part.rest)))}.")
    else:
        with suppress(OSError, Refused):  # then its files stay, and nothing is lost
            let_files_go(worktree, part.work)
    if withheld:
        notes.append(f"Not applied: {withheld_words(part.work, withheld)}")
    if others:
        where = worktree.written if worktree.has_files else worktree.folder / "kept"
        notes.append(
            f"Not applied, as ignored or protected: {listed(folded(others))}. They are kept in {where} until "
            "`discard` or `prune`; name a file to apply it."
        )
    return ApplyResult(shown(worktree, sorted({*moves} or part.changes)), notes)


def _what_to_run(worktree: Worktree, work: Snapshot, changes: Changes) -> list[str]:
    names = [name for name in changes if name in work.changes]
    with suppress(OSError, Refused):  # the apply stands
        project = Project(worktree.project, worktree.project)
        return advice(project, Changed(names, work.read, work.is_source), worktree.meta.prefix)
    return []


def withheld_words(work: Snapshot, names: Iterable[str]) -> str:
    files = listed(folded(work.shown(names)))
    return (
        f"changes outside its folder or to protected files, which no check counts: {files}. "
        "`diff` shows them, and you can apply one that is not protected by naming it."
    )


def _folders(root: Path, moves: Changes) -> dict[str, int]:
    """Those that hold these files or give way to them, with their modes."""
    near = {each: status(root, each) for each in {each for name in moves for each in (name, *parents_of(name))}}
    near |= {
        each: found for name in moves if not moves[name].old and near[name] for each, found in walk(root, start=name)
    }
    return {name: stat.S_IMODE(found.st_mode) for name, found in near.items() if found and stat.S_ISDIR(found.st_mode)}


def undo(worktree: Worktree, target: Target) -> ApplyResult:
    """The latest apply that stands. The caller has claimed the workspace."""
    landings = worktree.meta.landings
    if again := worktree.meta.undone_in_vain:
        undone = _undo(worktree, target, again, landings)
        if undone.files or not landings:
            return undone
    if not landings:
        raise Refused(f"there is nothing to undo: no apply of child {worktree.meta.child_id} to the files is in effect")
    return _undo(worktree, target, landings[-1], landings[:-1])


def _undo(worktree: Worktree, target: Target, landing: str, earlier: list[str]) -> ApplyResult:
    with explained("nothing was undone"):
        account = read_account(worktree, landing)
        if account["into"] != target.name:
            raise Refused(
                f"nothing was undone: it was applied to {account['into']}, which has been applied or discarded since. "
                "Undo that child instead"
            )
        back = {name: Change(move.new, move.old) for name, move in changes_from(account["moves"]).items()}
        require_within_fence(worktree, back, target.fence, "undone")
        with alone_in(worktree, target):
            newcomers = partial(target.newcomers, worktree, cache(target.state))
            try:
                moves = Merge(worktree.store, target.root, worktree.project, newcomers, back=True).moves(back)
            except Conflict as conflict:
                words = f"nothing was undone: the changes conflict with the project's in {listed(conflict.paths)}"
                raise Conflict(conflict.paths, f"{words}. Take back your later edits there first") from None
            in_vain = landing if len(moves) < len(back) else ""
            after = Update(worktree, {"state": "open", "landings": earlier, "undone_in_vain": in_vain})
            notes = _write(target, os.urandom(4).hex(), moves, account["folders"], [after])
    if in_vain:
        notes.append(
            "Some of its changes were not here. If they are on another branch or in a stash, undo again there."
        )
    return ApplyResult(shown(worktree, sorted(moves)), notes)


@contextmanager
def alone_in(worktree: Worktree, target: Target) -> Iterator[None]:
    with worktree.alone_in_project(target.tell):
        if not target.parent:  # whoever had the turn may have been killed in it
            recover_in(worktree.folder.parent.parent, target.root, target.tell)
        yield


def _write(target: Target, name: str, moves: Changes, folders: dict[str, int], updates: list[Update]) -> list[str]:
    """The store of the first worktree holds the versions."""
    worktree = updates[0].worktree
    journals = (target.parent.folder if target.parent else worktree.folder.parent.parent) / JOURNALS
    journal = Journal.of(worktree, target.root, journals / f"{name}.staging", moves, folders)
    shared = [
        each for each, move in moves.items() if move.old and (it := status(target.root, each)) and it.st_nlink > 1
    ]
    try:
        journal.carry_out(updates)
    except OSError as error:
        if any(journals.glob(f"{name}.swapping")):
            raise Refused(
                f"it stopped half-way, and could not be taken back yet ({error.strerror}). Nothing is lost: mend that, "
                "and the next acp-sidecar command restores your files"
            ) from None
        raise
    except Refused as error:
        raise Refused(" ".join([f"nothing was changed: {error}.", *journal.kept])) from None
    notes = []
    if shared:
        notes = [f"Other hard links to {listed(shown(worktree, shared))} keep the earlier content."]
    if target.parent and moves:
        notes.append(f"That is in {target.name}, not in the project.")
    return [*journal.kept, *notes]
