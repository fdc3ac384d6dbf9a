"""What `land --passed` takes. It blocks."""

from collections.abc import Iterable, Mapping

from sidecar.checks.ranking import would_apply
from sidecar.events import AcpOutcome
from sidecar.history.rows import JobRow, RecordRow
from sidecar.workspaces.metadata import Metadata, folder_of, read_metadata


def metadata_of(row: RecordRow) -> Metadata | None:
    return read_metadata(folder_of(row.worktree)) if row.worktree else None


def passed_among(jobs: Iterable[JobRow], rows: Mapping[str, RecordRow]) -> list[RecordRow]:
    """From each unapplied job of one session, what `--apply` would take. `rows` has each child's latest record."""
    found = []
    for job in jobs:
        attempts = [rows[child_id] for child_id in job.attempts if child_id in rows]
        metadata = {row.child_id: meta for row in attempts if (meta := metadata_of(row))}
        is_dealt_with = any(meta.settled or meta.on_branch for meta in metadata.values())
        if is_dealt_with and not (job.best in metadata and _has_gone_on(metadata[job.best])):
            continue
        if job.best not in metadata or not metadata[job.best].holds_work or job.settings.get("disagree"):
            continue
        outcome = rows[job.best].outcome
        if outcome and would_apply(AcpOutcome.model_validate(outcome)):
            found.append(rows[job.best])
    return found


def _has_gone_on(meta: Metadata) -> bool:
    """Whether it has done more since it was applied, with nothing undone."""
    return bool(meta.landings) and meta.landings == meta.earlier and meta.settled == meta.landings[-1]
