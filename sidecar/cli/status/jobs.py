"""The jobs that run, wait for an answer or are unapplied."""

import json
import time
from dataclasses import dataclass

from sidecar.base.text import one_line
from sidecar.checks.ranking import evidence_label, verdict_word
from sidecar.cli.display import Display
from sidecar.cli.programs import as_typed
from sidecar.cli.records.project import SHORT_ID, StoredJob, project_jobs
from sidecar.cli.records.sessions import cost_of, opened_store
from sidecar.cli.status.trial import MergeTrial, TrialMerges
from sidecar.cli.tables import dollars, table
from sidecar.events import AcpOutcome, Evidence, Value
from sidecar.history.rows import RecordRow
from sidecar.history.store import Store

_HEADINGS = ["VERDICT", "JOB", "EVIDENCE", "LINES", "MERGES", "COST", "AGE", "ENGINE", "ATTEMPTS", "TASK"]
_UNITS = (("d", 86_400), ("h", 3600), ("m", 60))


class JobStatus(Value):
    """The fields from `record_id` to `conflicts` are of the attempt that stands for it."""

    job_id: str
    name: str | None
    task: str
    verdict: str
    record_id: str
    engine: str
    evidence: Evidence | None
    evidence_label: str
    question: str | None
    changed_files: int | None
    changed_lines: int | None
    merges: bool | None
    is_present: bool
    conflicts: list[str]
    attempts: list[str]
    cost_usd: float | None
    created: float


@dataclass(frozen=True)
class _Open:
    stored: StoredJob
    row: RecordRow
    """The attempt that stands for it."""

    @property
    def verdict(self) -> str:
        return "running" if self.stored.is_running else verdict_of(self.row)


def verdict_of(row: RecordRow) -> str:
    """Of an attempt that is not running."""
    return verdict_word(AcpOutcome.model_validate(row.outcome)) if row.outcome else "stopped"


def jobs_command(limit: int, output: str, file: str | None) -> int:
    """Only those that are shown are tried against the project, so a long list costs little more than a short one."""
    with opened_store() as store:
        jobs = project_jobs(store)
        found = [each for each in map(_if_open, reversed(jobs)) if each]
        found.sort(key=lambda each: not (each.stored.is_running or _asks(each.row)))
        labels = [_label(each, store) for each in found[: limit or None]]
    trials = TrialMerges(file)
    shown = [_status(each, trials) for each in found[: limit or None]]
    if output == "json":
        print("".join(f"{json.dumps(each.model_dump())}\n" for each in shown), end="")
        return 0
    if not shown:
        print("No job of this project is running, has a question or is unapplied.")
    else:
        rows = list(map(_line, shown, labels))
        print(table(_HEADINGS, rows, optional=("ATTEMPTS", "ENGINE", "COST", "LINES"), wraps=False))
    display = Display.of()
    for line in _footer(jobs, found, len(shown)):
        print(display.styled(line, dim=True))
    return 0


def _if_open(stored: StoredJob) -> _Open | None:
    if not stored.attempts:
        return None
    if stored.is_running:
        return _Open(stored, stored.attempts[0])
    if stored.applied:
        return None
    asking = [row for row in stored.attempts if _asks(row)]
    kept = [row for row in asking if row.child_id in stored.metadata or not row.terms.get("inWorktree")]
    rows = kept + stored.unapplied
    return _Open(stored, rows[0]) if rows else None


def _asks(row: RecordRow) -> bool:
    return bool(row.outcome and row.outcome.get("question"))


def _label(found: _Open, store: Store) -> str:
    """What leads to the attempt that is shown. A name stands only for the newest job that has it."""
    job = found.stored.job
    if job.best not in (None, found.row.child_id):
        return found.row.id[:SHORT_ID]
    if job.name and (holder := store.find_job(job.name)) and holder.id == job.id:
        return job.name
    return job.id[:SHORT_ID]


def _status(found: _Open, trials: TrialMerges) -> JobStatus:
    stored = found.stored
    row = found.row
    outcome = None
    trial = MergeTrial()
    if not stored.is_running:
        outcome = AcpOutcome.model_validate(row.outcome) if row.outcome else None
        trial = trials.of(row)
    check = outcome and outcome.check
    label = evidence_label(outcome) if outcome else ""
    if check and trial.digest and row.terms.get("checked") not in (None, "", trial.digest):
        label = "outdated"
    return JobStatus(
        job_id=stored.job.id,
        name=stored.job.name,
        task=stored.job.task,
        verdict=found.verdict,
        record_id=row.id,
        engine=row.engine,
        evidence=check.evidence if check else None,
        evidence_label=label,
        question=outcome.question if outcome else None,
        changed_files=trial.files,
        changed_lines=trial.lines,
        merges=trial.merges,
        is_present=trial.is_present,
        conflicts=trial.conflicts,
        attempts=[each.id for each in stored.attempts],
        cost_usd=cost_of(list(stored.rows.values())),
        created=stored.job.created,
    )


def _line(status: JobStatus, label: str) -> list[str]:
    merges = {None: "", True: "yes", False: "conflict" if status.conflicts else "refused"}[status.merges]
    return [
        status.verdict,
        label,
        status.evidence_label,
        "" if status.changed_lines is None else str(status.changed_lines),
        "present" if status.is_present else merges,
        dollars(status.cost_usd),
        age(status.created),
        status.engine,
        str(len(status.attempts)) if len(status.attempts) > 1 else "",
        one_line(f"Asks: {status.question}" if status.question else status.task, 200),
    ]


def age(since: float) -> str:
    seconds = max(time.time() - since, 0)
    return next((f"{seconds // size:.0f}{unit}" for unit, size in _UNITS if seconds >= size), f"{seconds:.0f}s")


def _footer(jobs: list[StoredJob], found: list[_Open], shown: int) -> list[str]:
    verdicts = {each.verdict for each in found}
    lines = []
    if len(found) > shown:
        lines.append(f"And {len(found) - shown} more: {as_typed('status', '-n', '0')}")
    if "question" in verdicts:
        lines.append(f"To answer: {as_typed('send', 'JOB', 'ANSWER')}")
    if "passed" in verdicts:
        lines.append(f"To land what passed: {as_typed('land', '--passed')}")
    if "failed" in verdicts:
        lines.append(f"To discard what failed: {as_typed('discard', '--failed')}")
    if others := sum(len(each.unapplied) for each in jobs if each.applied):
        lines.append(f"Applied jobs keep {others} other attempt{'s' * (others != 1)}, until `prune` takes them.")
    return lines
