"""A stand-in never lands. In its own file it becomes the user's secret again; in any other it is refused."""

from sidecar.base.errors import Refused
from sidecar.base.text import listed
from sidecar.permissions.secrets import Replacement
from sidecar.workspaces.blobs import BlobStore, Change, Changes, File
from sidecar.workspaces.env_files import contents, encoding_of, with_stand_ins
from sidecar.workspaces.worktree import Worktree

_SHORTEST_SOUGHT = 8
_MOST_SEARCHED = 4 << 20


def _replacements(worktree: Worktree) -> dict[str, list[Replacement]]:
    """Those in each `.env` file, as the user has it now."""
    meta = worktree.meta
    return {name: with_stand_ins(contents(worktree.project, name), meta.passed)[1] for name in meta.env_files or ()}


def require_no_stand_ins(worktree: Worktree, changes: Changes, effect: str) -> None:
    """`effect` begins the refusal. It blocks."""
    given = worktree.meta.stand_ins
    sought = [each.encode(errors="replace") for each in given if len(each) >= _SHORTEST_SOUGHT]
    holding = []
    if sought:
        for name, (old, new) in changes.items():
            after = b""
            if new:
                after = worktree.store.head(new, _MOST_SEARCHED)
            found = [each for each in sought if each in after]
            if found and not (old and all(each in worktree.store.head(old, _MOST_SEARCHED) for each in found)):
                holding.append(name)
    if holding:
        raise Refused(
            f"{effect}: {listed(holding)} holds a stand-in for a secret of your `.env`, which would pass for the real "
            "one. Have the child take it out, or name the other files to apply those alone"
        )


def with_secrets(worktree: Worktree, changes: Changes) -> Changes:
    """The changes as if the child had been given the user's own `.env` files. It blocks."""
    restored = dict(changes)
    for name, replacements in _replacements(worktree).items():
        if name in changes:
            restored[name] = Change(*(file and _restored(worktree.store, file, replacements) for file in changes[name]))
    return restored


def _restored(store: BlobStore, file: File, replacements: list[Replacement]) -> File:
    """By the line of its own name, since a short stand-in may stand elsewhere by chance."""
    data = store.read(file)
    encoding = encoding_of(data)
    text = data.decode(*encoding)
    for each in replacements:
        start = 0
        while (found := text.find(each.stand_in, start)) >= 0:
            start = found + len(each.stand_in)
            if len(each.stand_in) >= _SHORTEST_SOUGHT or each.name in text[text.rfind("\n", 0, found) + 1 : found]:
                text = text[:found] + each.secret + text[start:]
    return File(file.mode, store.add(text.encode(*encoding)))
