"""The exit codes of `run`, `send` and `wait`."""

from sidecar.base.errors import ConfigError, Refused, SidecarError
from sidecar.checks.ranking import has_passed
from sidecar.cli.process import INTERRUPTED
from sidecar.events import AcpOutcome
from sidecar.pool.job import JobResult

DENIED = 5
CHECK_FAILED = 7
QUESTION = 8
_BY_STOP_REASON = {
    "timeout": 3,
    "idle": 3,
    "denied": DENIED,
    "policy_violation": DENIED,
    "no_progress": 6,
    "check": CHECK_FAILED,
    "schema": CHECK_FAILED,
    "plan": CHECK_FAILED,
    "question": QUESTION,
}
_UNAVAILABLE = ("login", "unavailable", "sandbox", "environment")


def exit_code(result: AcpOutcome | SidecarError, *, fail_on_denied: bool = False) -> int:
    if isinstance(result, SidecarError):
        if isinstance(result, Refused):
            return ConfigError.exit_code
        return result.exit_code
    if result.status == "completed":
        return DENIED if fail_on_denied and result.denied else 0
    if result.status == "interrupted":
        return INTERRUPTED
    if result.error_class in _UNAVAILABLE:
        return 4
    return _BY_STOP_REASON.get(result.stop_reason or "", 1)


def job_exit_code(
    result: JobResult, *, applies: bool, was_cancelled: bool = False, fail_on_denied: bool = False
) -> int:
    codes = [exit_code(each, fail_on_denied=fail_on_denied) for each in result.results]
    best = result.best
    if best is None or best.ranking is None:
        return next(filter(None, codes), 0)
    if was_cancelled and not best.ranking.applied:
        return INTERRUPTED
    if QUESTION in codes and not has_passed(best):
        return QUESTION
    if applies and not best.ranking.applied:
        return 1 if best.ranking.obstacle in ("conflict", "refused") else CHECK_FAILED
    if CHECK_FAILED in codes and not has_passed(best):
        return CHECK_FAILED
    return codes[result.results.index(best)]
