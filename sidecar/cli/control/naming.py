"""From an id that the user has typed to the children that it means."""

import os
from dataclasses import dataclass, replace

from sidecar.base.errors import ConfigError, Refused
from sidecar.base.text import listed
from sidecar.cli.records.latest import stored_id
from sidecar.cli.records.project import SHORT_ID
from sidecar.cli.records.sessions import opened_store
from sidecar.history.rows import JobRow, RecordRow, SessionRow


@dataclass(frozen=True)
class Named:
    session: SessionRow
    top: str
    """A child's id, or the lead's for the whole session."""
    rows: list[RecordRow]
    """The latest record of that child and of each below it."""
    job: JobRow | None = None
    """If that is what was named. It then stands for its attempts."""

    def covers(self, child_id: str) -> bool:
        tops = self.job.attempts if self.job else [self.top]
        return f"{child_id}.".startswith(tuple(f"{top}." for top in tops))

    def one(self) -> RecordRow:
        """A session's id will do where only one child can be meant."""
        rows = [row for row in self.rows if row.child_id == self.top] or [
            row for row in self.rows if row.child_id.count(".") == 1
        ]
        if len(rows) > 1:
            choices = listed([label(row) for row in reversed(rows)], 10)
            raise ConfigError(f"that session has several children; name one: {choices}")
        if not rows:
            raise ConfigError("that session has no child; start one with `acp-sidecar run`")
        return rows[0]


def label(row: RecordRow) -> str:
    return f"{row.id[:SHORT_ID]} ({row.child_id} {row.engine})"


def named(prefix: str) -> Named:
    prefix = stored_id(prefix)
    with opened_store() as store:
        job = store.find_job(prefix)
        attempts = [each for each in store.records(job.session_id) if each.child_id in job.attempts] if job else []
        row = attempts[0] if job and attempts and job.best is None else store.find(prefix)
        session = store.session(row.session_id)
        latest = {each.child_id: each for each in store.records(row.session_id) if each.child_id != "0"}
    if session is None:
        raise ConfigError(f"the ledger has lost the session of record {row.id[:SHORT_ID]}; try `run --fork`")
    if job:
        found = Named(session, job.best or job.caller, [], job)
    else:
        found = Named(session, "0" if session.id.startswith(prefix) else row.child_id, [])
    return replace(found, rows=[each for each in latest.values() if found.covers(each.child_id)])


def require_user(command: str) -> None:
    """Only the sandbox holds a child back. This tells a well-meaning one, with or without it, what to do instead."""
    if child := os.environ.get("ACP_SIDECAR_CHILD_ID"):
        raise Refused(f"`{command}` is the user's, and this runs inside child {child}; use your own tools, or answer")
