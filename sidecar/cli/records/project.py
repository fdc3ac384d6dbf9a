"""The stored jobs of the project that the user stands in. No heavy import."""

import os
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from sidecar.history import locks
from sidecar.history.rows import JobRow, RecordRow, SessionRow
from sidecar.history.store import Store
from sidecar.workspaces.metadata import Metadata, folder_of, is_open, read_metadata

SHORT_ID = 8


@dataclass(frozen=True)
class StoredJob:
    job: JobRow
    session: SessionRow
    rows: dict[str, RecordRow]
    """The latest record of each of its attempts, and of each child below them, such as a plan's tasks."""
    is_open: bool
    """A sidecar has its session open."""

    @property
    def label(self) -> str:
        return self.job.name or self.job.id[:SHORT_ID]

    @property
    def is_top(self) -> bool:
        """Whether it is no part of another job, as a plan's task or a judge is."""
        return self.job.caller == "0" and not self.job.settings.get("judges")

    @property
    def attempts(self) -> list[RecordRow]:
        """The best first, if they were ranked."""
        return [self.rows[child_id] for child_id in self.job.attempts if child_id in self.rows]

    @property
    def is_running(self) -> bool:
        return self.is_open and (self.job.state != "done" or any(row.outcome is None for row in self.attempts))

    @cached_property
    def metadata(self) -> dict[str, Metadata]:
        """Of the attempts whose worktrees are there, by their children's ids."""
        folders = {row.child_id: folder_of(row.worktree) for row in self.attempts if row.worktree}
        return {child_id: meta for child_id, folder in folders.items() if (meta := read_metadata(folder))}

    @property
    def applied(self) -> list[RecordRow]:
        """The attempts whose whole work is in the project, or on a branch."""
        ids = {child_id for child_id, meta in self.metadata.items() if meta.state == "applied" or meta.on_branch}
        return [row for row in self.attempts if row.child_id in ids]

    @cached_property
    def unapplied(self) -> list[RecordRow]:
        """The attempts that hold work which is nowhere else."""
        applied = self.applied
        return [row for row in self.attempts if row not in applied and is_open(row.worktree, with_work=True)]

    def with_descendants(self, attempts: list[RecordRow]) -> list[RecordRow]:
        """The deepest first."""
        tops = tuple(f"{row.child_id}." for row in attempts)
        found = [row for row in self.rows.values() if f"{row.child_id}.".startswith(tops)]
        return sorted(found, key=lambda row: -row.child_id.count("."))


def project_top(folder: Path) -> Path:
    """Of the checkout around it, or else the folder itself."""
    real = Path(os.path.realpath(folder))
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), real)


def project_folders(store: Store, here: Path | None = None) -> list[str]:
    top = project_top(here or Path.cwd())
    return [folder for folder in store.folders() if project_top(Path(folder)) == top]


def project_jobs(store: Store, here: Path | None = None) -> list[StoredJob]:
    """Those that are no part of another, oldest first."""
    sessions = store.with_jobs(project_folders(store, here))
    found = [each for session in sessions for each in _stored(store, *session) if each.is_top]
    return sorted(found, key=lambda each: each.job.created)


def session_jobs(store: Store, session: SessionRow) -> list[StoredJob]:
    """All of them, oldest first."""
    return _stored(store, session, store.jobs(session.id), store.records(session.id))


def stored_job(store: Store, job: JobRow) -> StoredJob:
    session = store.session(job.session_id) or SessionRow("run", "", id=job.session_id)
    return _stored(store, session, [job], store.records(job.session_id))[0]


def _stored(store: Store, session: SessionRow, jobs: list[JobRow], records: list[RecordRow]) -> list[StoredJob]:
    latest = {row.child_id: row for row in records if row.child_id != "0"}
    is_unfinished = any(job.state != "done" for job in jobs) or any(row.outcome is None for row in latest.values())
    is_owned = is_unfinished and locks.is_owned(store.folder, session.id)
    families = defaultdict(list)
    for row in latest.values():
        ancestor = row.child_id
        while ancestor:
            families[ancestor].append(row)
            ancestor = ancestor.rpartition(".")[0]
    return [
        StoredJob(job, session, {row.child_id: row for top in job.attempts for row in families[top]}, is_owned)
        for job in jobs
    ]
