"""Several worktrees' changes, merged one after another onto a target's files. It writes only to a store, and blocks."""

from functools import cache, partial

from sidecar.base.folders import scratch
from sidecar.workspaces.apply.merging import Merge
from sidecar.workspaces.apply.part import Part
from sidecar.workspaces.apply.stand_ins import with_secrets
from sidecar.workspaces.blobs import BlobStore, Change, Changes, alike, versions_in


class Batch:
    def __init__(self, store: BlobStore, start: Changes | None = None) -> None:
        """`start` leads from the target's files to those that it builds on, such as a commit's."""
        self.store = store
        self.moves = dict(start or {})
        """For each file that must change, what it is now and what it is to be."""
        self.steps: list[tuple[Part, Changes]] = []
        """Each part, with its moves on top of those before it."""

    def add(self, part: Part) -> None:
        """Raises Conflict, and is then as it was."""
        worktree = part.worktree
        target = part.target
        changes = part.changes if target.parent else with_secrets(worktree, part.changes)
        self.store.adopt(worktree.store, versions_in(changes))
        newcomers = partial(target.newcomers, worktree, cache(target.state))
        moves = Merge(self.store, target.root, worktree.project, newcomers, ahead=self.moves).moves(changes)
        self.steps.append((part, moves))
        for name, move in moves.items():
            self.moves[name] = Change(self.moves.get(name, move).old, move.new)
            if alike(*self.moves[name]):
                del self.moves[name]

    def without_secrets(self) -> Changes:
        """For a check, which sees a `.env` file as its child did."""
        moves = dict(self.moves)
        for part, _ in self.steps:
            for name in part.changes.keys() & set(part.worktree.meta.env_files or ()):
                self.store.adopt(part.worktree.store, part.changes[name])
                moves[name] = part.changes[name]
        return moves


def try_merge(part: Part) -> bool:
    """Whether it would change a file. Raises Conflict, and leaves nothing behind."""
    with scratch() as folder:
        batch = Batch(BlobStore(folder / "store"))
        batch.add(part)
    return bool(batch.moves)
