"""The stored jobs of the project that the user stands in. No heavy import."""

import os
from dataclasses import dataclass
from pathlib import Path

from sidecar.history import locks
from sidecar.history.rows import JobRow, RecordRow, SessionRow
from sidecar.history.store import Store


@dataclass(frozen=True)
class StoredJob:
    job: JobRow
    session: SessionRow
    rows: dict[str, RecordRow]
    """The latest record of each child of its session."""
    is_open: bool
    """A sidecar has its session open."""

    @property
    def attempts(self) -> list[RecordRow]:
        """The best first, if they were ranked."""
        return [self.rows[child_id] for child_id in self.job.attempts if child_id in self.rows]

    @property
    def is_running(self) -> bool:
        return self.is_open and (self.job.state != "done" or any(row.outcome is None for row in self.attempts))


def project_top(folder: Path) -> Path:
    """Of the checkout around it, or else the folder itself."""
    real = Path(os.path.realpath(folder))
    return next((each for each in (real, *real.parents) if os.path.lexists(each / ".git")), real)


def project_jobs(store: Store) -> list[StoredJob]:
    """Oldest first."""
    top = project_top(Path.cwd())
    folders = [folder for folder in store.folders() if project_top(Path(folder)) == top]
    found = []
    for session, jobs, records in store.with_jobs(folders):
        rows = {row.child_id: row for row in records}
        is_unfinished = any(job.state != "done" for job in jobs) or any(row.outcome is None for row in rows.values())
        is_open = is_unfinished and locks.is_owned(store.folder, session.id)
        found += [StoredJob(job, session, rows, is_open) for job in jobs]
    return sorted(found, key=lambda each: each.job.created)
