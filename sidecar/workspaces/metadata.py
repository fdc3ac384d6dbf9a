"""`workspace.json`: all that it takes to find, read and apply a workspace without the ledger. No heavy import."""

import json
import os
import time
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

from sidecar.base.errors import Refused

FORMAT = 2
FILE_NAME = "workspace.json"
FOLDER = "workspaces"
JOURNALS = "applying"
"""Both in the state folder."""


@dataclass
class Metadata:
    kind: Literal["overlay", "copy"] = "copy"
    project: str = ""
    """The top of the user's checkout."""
    prefix: str = ""
    """The session's folder, from that top."""
    added: list[str] = field(default_factory=list)
    """More of the project's folders that the child may change."""
    session_id: str = ""
    child_id: str = ""
    record_ids: list[str] = field(default_factory=list)
    task: str = ""
    created: float = field(default_factory=time.time)
    identity: list[int] = field(default_factory=list)
    """The project's device and inode, which a rename keeps."""
    head: str = ""
    """A commit of the project's, by which it is known on another disk."""
    branch: str | None = None
    """The branch that the user was on. Nothing for a detached `HEAD`, and None if that was not recorded."""
    frozen: str | None = None
    links: str | None = None
    """The folder beside the frozen copy that holds the large ignored files and folders."""
    repositories: list[str] = field(default_factory=lambda: [""])
    large: list[str] = field(default_factory=list)
    """The ignored files and folders that it takes from the project as they are."""
    far: bool = False
    """Its child works elsewhere, so all that it has here is its changes."""
    setup: str | None = None
    set_up_at: str | None = None
    """Where that command ran, and so what the paths that it recorded begin with."""
    protected: list[str] = field(default_factory=list)
    """Patterns, from the session's folder, for the files whose changes do not land."""
    fenced: list[str] = field(default_factory=list)
    """Patterns, from the project's top, for the files that its child's fence protects or hides."""
    passed: list[str] = field(default_factory=list)
    """Patterns for the names in `.env` files whose values its child may see."""
    env_files: list[str] | None = None
    """The user's untracked `.env` files. None in format 1, which had them as they were."""
    stand_ins: list[str] = field(default_factory=list)
    """What it has there in place of secrets."""
    parent: str | None = None
    """The workspace that it was made from, and is applied to."""
    linked: dict[str, str] | None = None
    """A git worktree of ledger format 1, until `migrate.py` converts it: its `path`, `git_dir` and `repository`."""
    notes: list[str] = field(default_factory=list)
    state: Literal["making", "open", "applied"] = "making"
    untouched: bool = True
    """Known to hold no work that is nowhere else."""
    landings: list[str] = field(default_factory=list)
    """The applies that have not been undone, oldest first."""
    earlier: list[str] = field(default_factory=list)
    """The applies that were in effect at its latest update, so that the files which it began with hold them."""
    conflicts: list[str] = field(default_factory=list)
    """The files in which that update has marked conflicts."""
    on_branch: str = ""
    """The branch that has been given all of its changes."""
    is_plan: bool = False
    """It is a plan's copy of the project, so its changes are those of the worktrees that were applied to it."""
    undone_in_vain: str = ""
    """An apply whose undo found some of its changes gone, as on another branch. It can be undone again."""
    settled: str = ""
    """The latest apply or undo that took effect."""
    format: int = FORMAT

    @property
    def holds_work(self) -> bool:
        return self.state == "open" and not self.untouched


def read_json(file: Path) -> Any:
    """None when it is missing, or was cut short."""
    try:
        return json.loads(file.read_bytes())
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None


def draft_json(file: Path, value: Any) -> Path:
    """Write it to the disk, under a name beside `file`."""
    draft = file.with_name(f"{file.name}.new")
    with open(draft, "wb") as output:
        output.write(json.dumps(value).encode())
        output.flush()
        os.fsync(output.fileno())
    return draft


def write_json(file: Path, value: Any) -> None:
    os.replace(draft_json(file, value), file)


def read_metadata(folder: Path) -> Metadata | None:
    stored = read_json(folder / FILE_NAME)
    if not isinstance(stored, dict):
        return None
    if stored.get("format", 0) > FORMAT:
        raise Refused(f"the workspace {folder} was made by a newer acp-sidecar, and was left alone. Upgrade this one")
    stored["format"] = FORMAT  # each format only adds fields
    try:
        return Metadata(**stored)
    except TypeError:
        return None


def write_metadata(folder: Path, meta: Metadata) -> None:
    write_json(folder / FILE_NAME, asdict(meta))


def folder_of(stored: dict[str, Any]) -> Path:
    """From a record's `worktree`. One with no `kind` is of ledger format 1, and is described beside the newer ones."""
    path = Path(stored["path"])
    if "kind" in stored:
        return path
    return path.parent.with_name(FOLDER) / path.name


def is_open(stored: dict[str, Any] | None, *, with_work: bool = False) -> bool:
    """Whether a record's `worktree` is still to be applied or discarded. The disk decides, since any sidecar may."""
    if stored is None:
        return False
    try:
        found = read_metadata(folder_of(stored))
    except Refused:
        return True
    if found is None or (found.linked and found.state == "making"):
        return any(os.path.exists(stored.get(key, "")) for key in ("path", "git_dir"))
    if with_work:
        return found.holds_work
    return found.state == "open"
