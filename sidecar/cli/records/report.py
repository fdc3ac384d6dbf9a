"""A stored session as `show` presents it: its agents, and for each what is worth a line."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from sidecar.base.jsonio import encode
from sidecar.base.redact import masked
from sidecar.base.text import listed
from sidecar.environments.local.launching.variables import remember_secrets
from sidecar.events import LEAD, AcpOutcome, ChildCheck, ChildGuard, ChildPermission, Usage, total_usage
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
from sidecar.pool.summary import check_words, outcome_lines, ranking_table, usage_words
from sidecar.workspaces.layout.secrets import remember_secrets_of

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
    usage: Usage | None
    lines: list[ReportLine]

    @property
    def heading(self) -> str:
        model = f" ({self.row.model})" if self.row.model else ""
        source = ""
        if self.row.source:
            source = f"from {self.row.source['recordId'][:8]} at {self.row.source['seq']}"
        facts = [self.row.policy, self.status, usage_words(self.usage), f"record {self.row.id[:8]}", source]
        return f"{self.row.child_id} {self.row.engine}{model} · " + " · ".join(filter(None, facts))


@dataclass(frozen=True)
class SessionReport:
    session: SessionRow
    parts: list[AgentReport]
    """Parents before their children."""

    @property
    def usage(self) -> Usage | None:
        return total_usage(part.usage for part in self.parts)


def report_of(store: Store, prefix: str) -> SessionReport:
    """For a child's record, that child and its descendants; for a lead's record or a session, everything."""
    named = store.find(prefix)
    session = store.session(named.session_id) or SessionRow("run", "", id=named.session_id)
    if named.session_id.startswith(prefix):
        top = LEAD
    else:
        top = named.child_id
    rows = [row for row in store.records(session.id) if f"{row.child_id}.".startswith(f"{top}.")]
    remember_secrets(os.environ)
    remember_secrets_of((Path(session.cwd),))
    session.title = masked(session.title)
    for row in rows:
        row.outcome = masked(row.outcome)
    rows.sort(key=lambda row: [int(number) for number in row.child_id.split(".")])
    live = locks.is_owned(store.folder, session.id)
    return SessionReport(session, [_part(row, parsed(store.entries(row.id)), session.cwd, live) for row in rows])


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
    if ranking := row.outcome and AcpOutcome.model_validate(row.outcome).ranking:
        at = max((line.ended for line in lines), default=row.created)
        (_, *places) = ranking_table(ranking)
        for place, child_id, engine, check, size, cost, reason in places:
            facts = ", ".join(filter(None, (f"{size} lines", cost, reason)))
            lines.append(
                ReportLine(
                    at, at, "rank", "good" if check == "passed" else "bad", f"{place}. {child_id} {engine}: {facts}"
                )
            )
    return AgentReport(row, status, total_usage(end.usage for end in ends), lines)


def _lines_of(entries: list[Stored], cwd: str) -> Iterator[ReportLine]:
    began: dict[str, float] = {}
    real = os.path.realpath(cwd)
    for _, at, entry in entries:
        if isinstance(entry, CallStarted):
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
            return ReportLine(at, at, "child", _tone(outcome.status), summary, _outcome_text(outcome), outcome.child_id)
        case TurnEnded():
            words = [entry.status, entry.stop_reason, usage_words(entry.usage), entry.error]
            return ReportLine(at, at, "end", _tone(entry.status), " · ".join(filter(None, words)))
    return None


def _tone(status: str) -> Tone:
    if status == "completed":
        return "good"
    return "bad" if status == "error" else "warning"


def _outcome_text(outcome: AcpOutcome) -> str:
    return "\n".join(filter(None, [outcome.answer, *outcome_lines(outcome)]))
