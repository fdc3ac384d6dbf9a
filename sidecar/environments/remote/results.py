"""A command and its result, as they cross the connection."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from sidecar.base.jsonio import Json, as_text
from sidecar.base.text import file_name, one_line
from sidecar.environments.command import REPORTED_BYTES, Command, CommandResult
from sidecar.environments.remote.connection import words_in
from sidecar.runners.cases import MOST_CASES, Cases, case_from
from sidecar.runners.report import Report


def as_sent(command: Command) -> Json:
    return {"line": command.line, "is_users": command.is_users, "only": command.only, "has_log": bool(command.log)}


def as_received(sent: Json, log: Path) -> Command:
    """The command for a worker, which keeps its output in `log` if that is wanted."""
    return Command(sent["line"], sent["is_users"], only=tuple(sent["only"]), log=log if sent["has_log"] else None)


def as_told(result: CommandResult) -> Json:
    return {
        "code": result.code,
        "output": result.output.text(REPORTED_BYTES),
        "report": result.report and _report_as_told(result.report),
        "obstacle": result.obstacle,
        "fault": result.fault,
        "lacking": list(map(file_name, result.lacking or ())),
        "notes": result.notes,
    }


def take(told: Json, result: CommandResult) -> None:
    """Fill in what a worker has sent, which may be anything."""
    result.code = told["code"] if type(told.get("code")) is int else None
    result.output.add(as_text(told.get("output")).encode(errors="replace"))
    result.report = _report_from(told.get("report"))
    result.obstacle = one_line(as_text(told.get("obstacle")))
    result.fault = one_line(as_text(told.get("fault")))
    result.lacking = words_in(told.get("lacking"))
    result.notes = words_in(told.get("notes"))[:10]


def _report_as_told(report: Report) -> Json:
    cases = [{key: value for key, value in asdict(case).items() if value} for case in report.cases.values()]
    return {"cases": cases, "has_finished": report.has_finished, "explains_exit_code": report.explains_exit_code}


def _report_from(told: Any) -> Report | None:
    if not isinstance(told, dict) or not isinstance(told.get("cases"), list):
        return None
    cases = Cases()
    has_finished = told.get("has_finished") is True and len(told["cases"]) <= MOST_CASES
    for each in told["cases"][:MOST_CASES]:
        if case := case_from(each):
            cases.add(case)
        else:
            has_finished = False
    has_finished &= cases.is_whole
    return Report(cases.by_id, has_finished, has_finished and told.get("explains_exit_code") is True)
