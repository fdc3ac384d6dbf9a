"""What a command means with no id, or with one such as `0.1`, which every session has. No heavy import."""

import math
import sys
from pathlib import Path

from sidecar.base.errors import ConfigError
from sidecar.base.text import listed, one_line
from sidecar.cli.display import Display, shortened
from sidecar.cli.records.project import SHORT_ID, StoredJob, project_jobs
from sidecar.cli.records.sessions import opened_store
from sidecar.history.damage import is_child_id
from sidecar.history.store import Store


def is_short_id(name: str) -> bool:
    return "." in name and is_child_id(name)


def stored_id(name: str | None, *, edits: bool = False, here: Path | None = None, is_sent_to: bool = False) -> str:
    """An id that the ledger knows. With `edits`, no id passes over the jobs that only read, such as reviews."""
    if name is not None and not is_short_id(name):
        return name
    with opened_store() as store:
        jobs = project_jobs(store, here)
        if edits and name is None:
            jobs = list(filter(_edits, jobs))
        latest = _latest(store, jobs, is_sent_to=is_sent_to)
        if name is None:
            _say(f"Job {_described(latest)}")
            return latest.job.id
        rows = store.records(latest.session.id, name)
    if not rows:
        raise ConfigError(
            f"the session of the latest job, {_described(latest)}, has no child {name}; "
            "`acp-sidecar status` lists ids that always work"
        )
    _say(f"{name} is {rows[-1].id[:SHORT_ID]} ({one_line(rows[-1].task or '', 40)})")
    return rows[-1].id


def _edits(stored: StoredJob) -> bool:
    for row in stored.attempts:
        has_copy = bool(row.worktree or row.terms.get("inWorktree")) and not row.terms.get("reviews")
        if has_copy or (row.outcome and row.outcome.get("changedFiles")):
            return True
    return False


def _latest(store: Store, jobs: list[StoredJob], *, is_sent_to: bool) -> StoredJob:
    """The one that has worked last. It is ambiguous if another, which is still open, has worked beside it."""
    if not jobs:
        raise ConfigError("this project has no such job yet; start one with `acp-sidecar run`, or give an id")
    turns = store.latest_turns([row.id for each in jobs for row in each.attempts])

    def span(stored: StoredJob) -> tuple[float, float]:
        own = [turns[row.id] for row in stored.attempts if row.id in turns]
        began = max([stored.job.created, *sorted(start for start, _ in own)[:1]])
        return began, math.inf if stored.is_running else max([began, *(end for _, end in own)])

    latest = max(reversed(jobs), key=lambda each: span(each)[1])
    began = span(latest)[0]
    rivals = [each for each in jobs if each is not latest and span(each)[1] > began and _is_open(each)]
    if is_sent_to:  # findings are for the attempt, and a question about them is for its reviewer
        reviewed = {row.terms.get("reviews") for row in latest.attempts}
        rivals += [each for each in jobs if each not in rivals and reviewed & _worktrees(each)]
    if rivals:
        choices = listed([_described(each) for each in (latest, *reversed(rivals))], 5)
        raise ConfigError(f"that could mean several jobs; name one: {choices}")
    return latest


def _is_open(stored: StoredJob) -> bool:
    asks = any(row.outcome and row.outcome.get("question") for row in stored.attempts)
    return stored.is_running or asks or bool(stored.unapplied and not stored.applied)


def _worktrees(stored: StoredJob) -> set[str]:
    return {Path(row.worktree["path"]).name for row in stored.attempts if row.worktree}


def _described(stored: StoredJob) -> str:
    return f"{stored.label} ({one_line(stored.job.task, 40)})"


def _say(words: str) -> None:
    display = Display.of(sys.stderr)
    print(display.styled(shortened(words, display.width), dim=True), file=sys.stderr, flush=True)
