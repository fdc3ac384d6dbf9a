"""A stored session as `show` presents it: its agents, and for each what is worth a line."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from sidecar.base.jsonio import encode
from sidecar.base.redact import masked
from sidecar.base.text import listed
from sidecar.checks.ranking import verdict_word
from sidecar.cli.records.project import StoredJob, session_jobs
from sidecar.cli.records.sessions import cost_of
from sidecar.environments.local.launching.variables import remember_secrets
from sidecar.events import (
    LEAD,
    AcpOutcome,
    CheckResult,
    ChildCheck,
    ChildGuard,
    ChildPermission,
    RankedAttempt,
    Usage,
    total_usage,
)
from sidecar.history import locks
from sidecar.history.entries import (
    CallFinished,
    CallStarted,
    Decided,
    Delegated,
    Entry,
    Prompted,
    Prose,
    TurnEnded,
    opens_epoch,
)
from sidecar.history.record import Stored, parsed
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.history.store import Store
from sidecar.permissions.commands import command_line
from sidecar.pool.summary import check_words, grounds_of, outcome_lines, usage_words
from sidecar.workspaces.layout.secrets import remember_secrets_of
from sidecar.workspaces.metadata import is_open

Tone = Literal["prompt", "prose", "good", "bad", "warning", "plain"]


@dataclass(frozen=True)
class ReportLine:
    began: float
    ended: float
    kind: str
    tone: Tone
    summary: str
    detail: str = ""
    child_id: str | None = None
    """The child whose outcome this is."""


@dataclass(frozen=True)
class AgentReport:
    """One record."""

    row: RecordRow
    status: str
    verdict: str
    """Its status, unless a check or a question says more."""
    usage: Usage | None
    lines: list[ReportLine]

    @property
    def heading(self) -> str:
        model = f" ({self.row.model})" if self.row.model else ""
        source = ""
        if self.row.source:
            source = f"from {self.row.source['recordId'][:8]} at {self.row.source['seq']}"
        facts = [self.row.policy, self.verdict, usage_words(self.usage), f"record {self.row.id[:8]}", source]
        return f"{self.row.child_id} {self.row.engine}{model} · " + " · ".join(filter(None, facts))


@dataclass(frozen=True)
class AttemptReport:
    row: RecordRow
    outcome: AcpOutcome | None
    is_running: bool
    ranked: RankedAttempt | None
    fate: str
    """What has become of its worktree, if it had one."""
    cost_usd: float | None

    @property
    def name(self) -> str:
        return f"{self.row.child_id} {':'.join(filter(None, (self.row.engine, self.row.model)))}"

    @property
    def check(self) -> CheckResult | None:
        return self.outcome.check if self.outcome else None

    @property
    def verdict(self) -> str:
        if self.outcome:
            return verdict_word(self.outcome)
        return "running" if self.is_running else "stopped"

    @property
    def grounds(self) -> str:
        return grounds_of(self.outcome) if self.outcome else "it has not finished"


@dataclass(frozen=True)
class JobReport:
    label: str
    task: str
    attempts: list[AttemptReport]
    """At least one. The best comes first, if they were ranked."""


@dataclass(frozen=True)
class SessionReport:
    session: SessionRow
    parts: list[AgentReport]
    """Parents before their children."""
    jobs: list[JobReport]
    """Oldest first."""

    @property
    def has_lead(self) -> bool:
        return any(part.row.child_id == LEAD for part in self.parts)

    @property
    def usage(self) -> Usage | None:
        return total_usage(part.usage for part in self.parts)


def report_of(store: Store, prefix: str, *, whole_job: bool = False) -> SessionReport:
    """For a child's record or a job, its attempts and their descendants; for a lead's or a session, everything.

    With `whole_job`, an attempt stands for its job.
    """
    job = store.find_job(prefix)
    if job:
        session_id = job.session_id
        tops = job.attempts
    else:
        named = store.find(prefix)
        session_id = named.session_id
        tops = [LEAD if session_id.startswith(prefix) else named.child_id]
    session = store.session(session_id) or SessionRow("run", "", id=session_id)
    jobs = session_jobs(store, session)
    if tops == [LEAD]:
        jobs = [each for each in jobs if each.is_top]
    else:
        jobs = [each for each in jobs if set(tops) & set(each.job.attempts)][-1:]
        if whole_job and jobs:
            tops = jobs[0].job.attempts
    starts = tuple(f"{top}." for top in tops)
    rows = [row for row in store.records(session.id) if f"{row.child_id}.".startswith(starts)]
    remember_secrets(os.environ)
    remember_secrets_of((Path(session.cwd),))
    session.title = masked(session.title)
    for row in rows:
        row.outcome = masked(row.outcome)
    rows.sort(key=lambda row: [int(number) for number in row.child_id.split(".")])
    live = locks.is_owned(store.folder, session.id)
    parts = [_part(row, parsed(store.entries(row.id)), session.cwd, live) for row in rows]
    shown = {row.child_id: row for row in rows}
    return SessionReport(session, parts, [report for each in jobs if (report := _job(each, shown))])


def _job(stored: StoredJob, shown: dict[str, RecordRow]) -> JobReport | None:
    rows = [shown[child_id] for child_id in stored.job.attempts if child_id in shown]
    outcomes = [AcpOutcome.model_validate(row.outcome) if row.outcome else None for row in rows]
    ranked = {each.child_id: each for best in outcomes if best and best.ranking for each in best.ranking.attempts}
    attempts = [
        AttemptReport(row, outcome, stored.is_open, ranked.get(row.child_id), _fate(stored, row), cost_of([row]))
        for row, outcome in zip(rows, outcomes, strict=True)
    ]
    return JobReport(stored.label, masked(stored.job.task), attempts) if attempts else None


def _fate(stored: StoredJob, row: RecordRow) -> str:
    meta = stored.metadata.get(row.child_id)
    if meta is None:
        return "discarded" if row.worktree and not is_open(row.worktree) else ""
    if meta.on_branch:
        return f"on the branch {meta.on_branch}"
    if meta.state == "applied":
        return "applied"
    if meta.landings:
        return "partly applied"
    return "not applied" if meta.holds_work else ""


def _part(row: RecordRow, entries: list[Stored], cwd: str, live: bool) -> AgentReport:
    ends = [each.entry for each in entries if isinstance(each.entry, TurnEnded)]
    marks = [each.entry for each in entries if isinstance(each.entry, TurnEnded) or opens_epoch(each.entry)]
    if row.child_id != LEAD and row.outcome:
        status = str(row.outcome["status"])
    elif row.child_id != LEAD or (marks and not isinstance(marks[-1], TurnEnded)):
        status = "running" if live else "interrupted"
    else:
        status = ends[-1].status if ends else "idle"
    lines = sorted(_lines_of(entries, cwd), key=lambda line: line.began)
    verdict = status
    outcome = AcpOutcome.model_validate(row.outcome) if row.outcome else None
    if outcome and (outcome.check or outcome.question or outcome.tasks):  # the end of its agent's turn is not its end
        verdict = verdict_word(outcome)
        at = max((line.ended for line in lines), default=row.created)
        lines = [replace(line, tone="plain") if line.kind == "end" and line.tone == "good" else line for line in lines]
        lines.append(ReportLine(at, at, "verdict", tone_of(verdict), f"{verdict}: {grounds_of(outcome)}"))
    return AgentReport(row, status, verdict, total_usage(end.usage for end in ends), lines)


def _lines_of(entries: list[Stored], cwd: str) -> Iterator[ReportLine]:
    began: dict[str, float] = {}
    real = os.path.realpath(cwd)
    has_task = False
    for _, at, entry in entries:
        has_task = has_task or opens_epoch(entry)
        if isinstance(entry, Prompted) and entry.origin == "hint":
            words = entry.text.removeprefix("<sidecar-note>").removesuffix("</sidecar-note>").strip()
            yield ReportLine(at, at, "hint" if has_task else "briefing", "plain", words)
        elif isinstance(entry, CallStarted):
            began[entry.call_id] = at
        elif isinstance(entry, CallFinished):
            yield _call(entry, began.pop(entry.call_id, at), at, cwd, real)
        elif line := _instant(entry, at):
            yield line


def _call(call: CallFinished, began: float, ended: float, cwd: str, real: str) -> ReportLine:
    paths = " ".join(path.removeprefix(cwd + os.sep).removeprefix(real + os.sep) for path in call.paths)
    subject = call.own_tool or command_line(call.input) or paths or call.title
    kind = "sidecar" if call.own_tool else call.tool_kind
    parts = {"Input": encode(call.input).decode() if call.input else "", "Output": call.output}
    detail = "\n\n".join(f"{name}:\n{text}" for name, text in parts.items() if text)
    good = call.status == "completed"
    return ReportLine(began, ended, kind, "good" if good else "bad", subject if good else f"failed: {subject}", detail)


def _instant(entry: Entry, at: float) -> ReportLine | None:
    match entry:
        case Prompted() if entry.text:
            return ReportLine(
                at, at, entry.origin, "prompt" if entry.origin in ("user", "command") else "plain", entry.text
            )
        case Prose() if entry.text.strip():
            return ReportLine(
                at, at, "thinks" if entry.thought else "says", "plain" if entry.thought else "prose", entry.text
            )
        case Decided(event=ChildPermission() as event):
            tone: Tone = "plain" if event.decision == "allow" else "bad"
            return ReportLine(at, at, event.decision, tone, f"{event.tool_kind}, by {event.matched_by}")
        case Decided(event=ChildCheck(check=check)):
            tests = ""
            if check.changed_tests:
                tests = f"Changed tests: {listed(check.changed_tests)}\n\n"
            return ReportLine(
                at, at, "check", "good" if check.status == "passed" else "bad", check_words(check), tests + check.output
            )
        case Decided(event=ChildGuard() as guard):
            return ReportLine(
                at, at, "guard", "warning", f"{guard.action}: {guard.rule} ({guard.from_phase} → {guard.to_phase})"
            )
        case Delegated(outcome=outcome):
            summary = f"{outcome.child_id} ({outcome.engine}) {outcome.status}: {entry.task}"
            return ReportLine(
                at, at, "child", tone_of(outcome.status), summary, _outcome_text(outcome), outcome.child_id
            )
        case TurnEnded():
            words = [entry.status, entry.stop_reason, usage_words(entry.usage), entry.error]
            return ReportLine(at, at, "end", tone_of(entry.status), " · ".join(filter(None, words)))
    return None


def tone_of(word: str) -> Tone:
    """Of a status or a verdict."""
    if word in ("completed", "passed", "succeeded"):
        return "good"
    if word in ("error", "failed", "timeout"):
        return "bad"
    return "plain" if word in ("skipped", "unchecked", "not run") else "warning"


def _outcome_text(outcome: AcpOutcome) -> str:
    return "\n".join(filter(None, [outcome.answer, *outcome_lines(outcome)]))
