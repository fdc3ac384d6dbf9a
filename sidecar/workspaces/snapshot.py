"""A snapshot: what a child has changed, at one moment. Checks, diffs, `apply` and transfers all take one."""

import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from sidecar.base.text import file_name
from sidecar.workspaces.blobs import BlobStore, Change, Changes, File, alike
from sidecar.workspaces.survey import digest_of

Places = dict[str, tuple[Path, str]]
"""For each name in the project, a folder of ours and the file's name in there."""


@dataclass(frozen=True)
class Snapshot:
    """All names are from the project's top."""

    base: str
    """Names the files that the changes were made to."""
    prefix: str
    """The session's folder."""
    changes: Changes
    """What a check counts, and what `apply` lands."""
    contents: Callable[[File], bytes] = field(compare=False, repr=False)
    """Gives a version of a changed file, or the first megabytes of a large one."""
    is_source: Callable[[str], bool] = field(compare=False, repr=False)
    """Whether any file of the project is one that git would track."""
    withheld: Changes = field(default_factory=dict)
    """Changes to files that are outside the child's folders, protected or hidden."""
    others: Places = field(default_factory=dict)
    """What else the child made that is worth keeping, such as ignored files."""

    store: BlobStore | None = field(default=None, compare=False, repr=False)
    """Holds each version. With none these are the user's own files, and no variant of them can be laid out."""
    unchanged: Callable[[str], bytes] = field(default=lambda name: b"", compare=False, repr=False)
    """Gives a file as it is in the base, or nothing."""

    @cached_property
    def digest(self) -> str:
        """Two snapshots with one digest give a check the same files."""
        versions = [(name, new and (new.git_mode, new.blob)) for name, (_, new) in sorted(self.changes.items())]
        return digest_of((self.base, versions))

    @property
    def all_changes(self) -> Changes:
        return dict(sorted((self.changes | self.withheld).items()))

    @property
    def holds_work(self) -> bool:
        return bool(self.changes or self.withheld or self.others)

    def read(self, name: str) -> tuple[bytes | None, bytes | None]:
        """A changed file before and after. None where there is no such file."""
        old, new = self.changes[name]
        return old and self.contents(old), new and self.contents(new)

    def with_changes(self, changes: Changes) -> "Snapshot":
        """Other changes to the same base. `contents` must know their versions."""
        was_source = self.is_source
        return replace(self, changes=changes, is_source=lambda name: name in changes or was_source(name))

    def overlaid(self, more: Changes) -> "Snapshot":
        """With more changes on top."""
        changes = dict(self.changes)
        for name, change in more.items():
            changes[name] = Change(changes.get(name, change).old, change.new)
        return self.with_changes({name: changes[name] for name in sorted(changes) if not alike(*changes[name])})

    def without(self, part: "Snapshot") -> "Snapshot":
        """With these of its changes taken back."""
        return self.overlaid({name: Change(new, old) for name, (old, new) in part.changes.items()})

    def since(self, earlier: "Snapshot") -> "Snapshot":
        """Only what has changed after an earlier snapshot of the same workspace."""
        starts = {name: change.new for name, change in earlier.changes.items()}
        return replace(self, changes=relative_to(self.changes, starts, earlier.changes))

    def shown(self, names: Iterable[str]) -> list[str]:
        return shown_from(self.prefix, names)


def shown_from(prefix: str, names: Iterable[str]) -> list[str]:
    """The names as a person in the folder `prefix` would give them."""
    paths = (name if os.path.isabs(name) else os.path.relpath(f"/{name}", f"/{prefix}") for name in names)
    return [file_name(path.replace(os.sep, "/")) for path in paths]


def relative_to(changes: Changes, starts: dict[str, File | None], earlier: Changes) -> Changes:
    """What is left of `changes` where each of `starts` has been reached. `earlier` knows what those began as."""
    rest = dict(changes)
    for name, start in starts.items():
        rest[name] = Change(start, changes[name].new if name in changes else earlier[name].old)
    return {name: rest[name] for name in sorted(rest) if not alike(*rest[name])}
