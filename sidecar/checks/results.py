"""What a run of a check amounts to."""

from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.environments.command import REPORTED_BYTES, CommandResult
from sidecar.events import CheckResult, CheckStatus

_CANNOT_START = (126, 127)


def result_of(command: str, run: CommandResult) -> CheckResult:
    status: CheckStatus = "failed"
    if run.passed:
        status = "passed"
    elif run.code is None and not run.fault:
        status = "timeout"
    output = run.output.text(REPORTED_BYTES)
    return CheckResult(command=masked(command), status=status, exit_code=run.code, output=output)


def can_be_retried(run: CommandResult) -> bool:
    """Whether it failed in a way that a child may be able to mend."""
    return not (run.passed or run.fault or run.code in _CANNOT_START)


def failure_words(command: str, run: CommandResult, limit_s: float) -> str:
    name = f"The check `{one_line(masked(command), 200)}`"
    if run.obstacle:
        return f"{name} has not passed: {masked(run.obstacle)}"
    if run.fault or run.code in _CANNOT_START:
        cause = run.fault or f"exit code {run.code}: a program was not found, or cannot be run"
        return f"{name} could not start ({cause}). Correct the command, or install what it needs."
    if run.code is None:
        return f"{name} did not end within children.check_timeout_s ({limit_s:g} s)."
    return f"{name} failed with exit code {run.code}."
