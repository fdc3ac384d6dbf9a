"""A command and its result, as they cross the connection."""

from sidecar.base.jsonio import Json, as_text
from sidecar.base.text import file_name, one_line
from sidecar.environments.command import REPORTED_BYTES, Command, CommandResult
from sidecar.environments.remote.connection import words_in


def as_sent(command: Command) -> Json:
    return {"line": command.line, "is_users": command.is_users}


def as_told(result: CommandResult) -> Json:
    return {
        "code": result.code,
        "output": result.output.text(REPORTED_BYTES),
        "obstacle": result.obstacle,
        "fault": result.fault,
        "lacking": list(map(file_name, result.lacking or ())),
        "notes": result.notes,
    }


def take(told: Json, result: CommandResult) -> None:
    """Fill in what a worker has sent, which may be anything."""
    result.code = told["code"] if type(told.get("code")) is int else None
    result.output.add(as_text(told.get("output")).encode(errors="replace"))
    result.obstacle = one_line(as_text(told.get("obstacle")))
    result.fault = one_line(as_text(told.get("fault")))
    result.lacking = words_in(told.get("lacking"))
    result.notes = words_in(told.get("notes"))[:10]
