"""`apply` and `undo`: what lands where, and what the workspace is afterwards. All of this blocks."""

import os
import stat
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.files import parents_of, remove_tree, status, walk
from sidecar.base.text import file_name, listed
from sidecar.permissions.fence import Fence
from sidecar.toolchains.project import Project
from sidecar.toolchains.refresh import Changed, advice
from sidecar.workspaces.apply.journal import Journal
from sidecar.workspaces.apply.merging import Conflict, Merge
from sidecar.workspaces.apply.recovery import recover_in
from sidecar.workspaces.apply.stand_ins import require_no_stand_ins, with_secrets
from sidecar.workspaces.authorship import note_written
from sidecar.workspaces.blobs import Change, Changes, File, alike, changes_from
from sidecar.workspaces.changes import folded, shown, snapshot_of
from sidecar.workspaces.copying import copy_files, linked
from sidecar.workspaces.locks import Tell, explained
from sidecar.workspaces.metadata import JOURNALS, read_json, write_json
from sidecar.workspaces.scope import in_scope
from sidecar.workspaces.self_running import self_running
from sidecar.workspaces.snapshot import Snapshot, relative_to
from sidecar.workspaces.survey import is_file, survey
from sidecar.workspaces.worktree import Worktree


@dataclass(frozen=True)
class ApplyResult:
    files: list[str]
    notes: list[str] = field(default_factory=list)


class HeldBack(Refused):
    def __init__(self, names: list[str]) -> None:
        super().__init__(
            f"nothing was applied: it changes {listed(names)}, which would run or lead out of the project without "
            "anybody starting it. Only the user can apply that, once they have read the diff"
        )
        self.names = names


@dataclass(frozen=True)
class Target:
    """Where changes land: the user's checkout, or the workspace that this one was made from."""

    root: Path
    fence: Fence
    tell: Tell
    parent: Worktree | None = None
    by_user: bool = True
    """The user can name a file outside the child's folders, and an agent cannot."""
    accepted: Collection[str] | None = None
    """The files that run by themselves to which the user has said yes. None: they have typed this apply."""

    @property
    def name(self) -> str:
        if self.parent:
            return f"the worktree of child {self.parent.meta.child_id}"
        return "the project"


def _landing(worktree: Worktree, name: str) -> Any:
    """`work` is what it took of the child's, `moves` what it did `into` where, and `folders` those that it found."""
    stored = read_json(worktree.folder / "landings" / f"{name}.json")
    if stored is None:
        raise Refused(f"the workspace {worktree.folder} has lost the account of an apply. `diff` still shows its work")
    return stored


def _landed(worktree: Worktree) -> Changes:
    """All that the applies in effect took."""
    landed: Changes = {}
    for landing in worktree.meta.landings:
        for name, change in changes_from(_landing(worktree, landing)["work"]).items():
            landed[name] = Change(landed.get(name, change).old, change.new)
    return landed


def pending(worktree: Worktree, work: Snapshot) -> Changes:
    """What has not landed yet."""
    landed = _landed(worktree)
    reached = {name: new for name, (_, new) in landed.items() if name not in work.others and name not in work.withheld}
    return relative_to(work.changes, reached, landed)


def _ignored_start(worktree: Worktree, name: str) -> File | None:
    for folder in worktree.ignored:
        if (found := status(folder, name)) and is_file(found):
            return worktree.store.take(folder, name)
    return None


def chosen(worktree: Worktree, work: Snapshot, changes: Changes, paths: Sequence[str], target: Target) -> Changes:
    """Those of `changes` that `paths` name, from the project's top. A path that has none may name what is left out."""
    picked = {} if paths else changes
    landed = _landed(worktree)
    for path in paths:
        found = {name: change for name, change in changes.items() if path in ("", name, *parents_of(name))}
        if path and not found:
            found = _left_out_at(worktree, work, path, landed)
        if not found:
            left = listed(shown(worktree, changes)) or "none"
            raise ConfigError(f"{shown(worktree, [path])[0]} has no change to apply; those that have one are: {left}")
        picked |= found
    _check_fence(worktree, picked, target.fence, "applied")
    counts = in_scope(worktree.meta)
    if not target.by_user and (beyond := [name for name in picked if not counts(name)]):
        raise Refused(f"nothing was applied: {listed(beyond)} is outside the child's fence. Only the user can apply it")
    if not target.parent:
        require_no_stand_ins(worktree, picked, "nothing was applied")
        _mind_self_running(worktree, picked, target)
    return picked


def _mind_self_running(worktree: Worktree, changes: Changes, target: Target) -> None:
    store = worktree.store
    written = {name: new for name, (_, new) in changes.items() if new}
    links = {name: os.fsdecode(store.read(new)) for name, new in written.items() if stat.S_ISLNK(new.mode)}

    def read(name: str) -> tuple[bytes, bytes]:
        old, new = changes[name]
        return store.read(old) if old else b"", store.read(new) if new else b""

    names = self_running(worktree.project, changes, links, read)
    if names and target.accepted is None:
        target.tell(f"These run by themselves, or lead out of the project: {listed(shown(worktree, names))}.")
    elif not set(names).issubset(target.accepted or ()):
        raise HeldBack(names)


def _left_out_at(worktree: Worktree, work: Snapshot, path: str, landed: Changes) -> Changes:
    found = {}
    for name, (old, new) in work.withheld.items():
        if path in (name, *parents_of(name)):
            found[name] = Change(landed[name].new if name in landed else old, new)
    for name, (root, inner) in work.others.items():
        if path in (name, *parents_of(name)) and (there := status(root, inner)) and is_file(there):
            if name in landed:
                old = landed[name].new
            else:
                old = _ignored_start(worktree, name)
            found[name] = Change(old, worktree.store.take(root, inner))
    return found


def _check_fence(worktree: Worktree, names: Iterable[str], fence: Fence, verb: str) -> None:
    for name in names:
        if objection := fence.objection_to_resolved(worktree.project / name, write=True):  # no link is followed
            fix = ""
            if verb == "applied":
                fix = ". Name the other files to apply those alone"
            raise Refused(f"nothing was {verb}: {file_name(name)} {objection}{fix}")


def apply(worktree: Worktree, target: Target, paths: Sequence[str] = ()) -> ApplyResult:
    """The caller has claimed the workspace."""
    with explained("nothing was applied"):
        work = snapshot_of(worktree)
        waiting = pending(worktree, work)
        landed = _landed(worktree)
        changes = chosen(worktree, work, waiting, paths, target)
        rest = [each for each in waiting if each not in changes]
        name = os.urandom(4).hex()
        state = "open" if rest else "applied"
        if changes:
            landings = [*worktree.meta.landings, name]
        else:
            landings = worktree.meta.landings
        fix = "Name the other files to apply those alone, take these from the diff by hand, or discard the work"
        if target.parent:
            landing = changes
        else:
            landing = with_secrets(worktree, changes)
        with _merged(worktree, target, landing, "applied", fix) as moves:
            if not target.parent:
                note_written(worktree.folder.parents[1], worktree.project, moves)
            (worktree.folder / "landings").mkdir(exist_ok=True)
            account = {"work": changes, "moves": moves, "into": target.name, "folders": _folders(target.root, moves)}
            write_json(worktree.folder / "landings" / f"{name}.json", account)
            others = [
                each for each in work.others if each not in changes and not _has_landed(worktree, work, each, landed)
            ]
            notes = _land(worktree, target, name, moves, {}, state=state, landings=landings, undone_in_vain="")
    if moves and not target.parent:
        notes += _what_to_run(worktree, work, changes)
    if changes and not moves:
        notes.append(f"No file had to change: {target.name} had these changes already.")
    if rest:
        notes.append(f"Not applied yet: {listed(folded(shown(worktree, rest)))}.")
    else:
        with suppress(OSError, Refused):  # then its files stay, and nothing is lost
            _let_files_go(worktree, work)
    if withheld := [each for each in work.withheld if each not in changes and each not in landed]:
        notes.append(f"Not applied: {withheld_words(work, withheld)}")
    if others:
        if worktree.has_files:
            where = worktree.written
        else:
            where = worktree.folder / "kept"
        notes.append(
            f"Not applied, as ignored or protected: {listed(folded(others))}. They are kept in {where} until "
            "`discard` or `prune`; name a file to apply it."
        )
    return ApplyResult(shown(worktree, sorted({*moves} or changes)), notes)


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


def _has_landed(worktree: Worktree, work: Snapshot, name: str, landed: Changes) -> bool:
    return name in landed and alike(landed[name].new, worktree.store.take(*work.others[name], keep=False))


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
        account = _landing(worktree, landing)
        if account["into"] != target.name:
            raise Refused(
                f"nothing was undone: it was applied to {account['into']}, which has been applied or discarded since. "
                "Undo that child instead"
            )
        back = {name: Change(move.new, move.old) for name, move in changes_from(account["moves"]).items()}
        _check_fence(worktree, back, target.fence, "undone")
        with _merged(worktree, target, back, "undone", "Take back your later edits there first") as moves:
            in_vain = landing if len(moves) < len(back) else ""
            after = {"state": "open", "landings": earlier, "undone_in_vain": in_vain}
            notes = _land(worktree, target, os.urandom(4).hex(), moves, account["folders"], **after)
    if in_vain:
        notes.append(
            "Some of its changes were not here. If they are on another branch or in a stash, undo again there."
        )
    return ApplyResult(shown(worktree, sorted(moves)), notes)


@contextmanager
def _merged(worktree: Worktree, target: Target, changes: Changes, verb: str, advice: str) -> Iterator[Changes]:
    def newcomers() -> Iterable[str]:
        if target.parent:
            return [name for name, change in snapshot_of(target.parent, keep=False).changes.items() if not change.old]
        names = survey(target.root, target.fence.hidden).files.keys() - worktree.manifest().keys()
        return [name for name in names if not target.fence.objection_to_resolved(target.root / name, write=True)]

    with worktree.alone_in_project(target.tell):
        if not target.parent:  # whoever had the turn may have been killed in it
            recover_in(worktree.folder.parent.parent, target.root, target.tell)
        try:
            moves = Merge(worktree.store, target.root, worktree.project, newcomers, back=verb == "undone").moves(
                changes
            )
        except Conflict as conflict:
            words = f"nothing was {verb}: the changes conflict with the project's in {listed(conflict.paths)}. {advice}"
            raise Conflict(conflict.paths, words) from None
        yield moves


def _land(
    worktree: Worktree, target: Target, name: str, moves: Changes, folders: dict[str, int], **after: object
) -> list[str]:
    journals = (target.parent.folder if target.parent else worktree.folder.parent.parent) / JOURNALS
    journal = Journal.of(worktree, target.root, journals / f"{name}.staging", moves, folders)
    shared = [
        each for each, move in moves.items() if move.old and (it := status(target.root, each)) and it.st_nlink > 1
    ]
    try:
        journal.carry_out(replace(worktree.meta, settled=name, untouched=False, **after))  # type: ignore[arg-type]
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


def _let_files_go(worktree: Worktree, work: Snapshot) -> None:
    """All that stays is its changes, for `diff` and `undo`, and what did not land."""
    if not worktree.has_files:
        return
    kept = worktree.folder / "kept"
    in_git = False
    remove_tree(kept)  # an earlier try may have left half a file
    for name, (root, inner) in work.others.items():
        top, is_git, _ = f"/{name}".partition("/.git/")
        if is_git:
            in_git = True
            folder = f"{top}/.git".lstrip("/")
            for source in (root, worktree.base):
                files = (each for each, found in walk(source, start=folder) if is_file(found))
                copy_files(source, [each for each in files if not os.path.lexists(kept / each)], kept)
            (kept / folder / "refs").mkdir(exist_ok=True)
        elif not os.path.lexists(kept / name):
            home = kept / name.removesuffix(inner)
            (kept / name).parent.mkdir(parents=True, exist_ok=True)
            if not linked(root, inner, home):
                copy_files(root, [inner], home)
    write_json(worktree.folder / "kept.json", list(work.others))
    write_json(worktree.folder / "changes.json", work.all_changes)
    worktree.remove_files()
    # In the frozen copy a kept git folder finds its objects, and a kept file what it was changed from.
    if not in_git and not any(_ignored_start(worktree, name) for name in work.others):
        worktree.meta.frozen = None
        worktree.save()
