"""The order of several attempts at one task, with the reason for each place. No I/O."""

import math
from collections.abc import Iterable

from sidecar.base.text import listed
from sidecar.events import AcpOutcome, RankedAttempt


def has_passed(outcome: AcpOutcome) -> bool:
    return outcome.status == "completed" and bool(outcome.check and outcome.check.status == "passed")


def would_apply(outcome: AcpOutcome) -> bool:
    """Whether `apply` takes it as the best attempt, and so whether `first` stops the others for it."""
    return has_passed(outcome) and bool(outcome.changed_files) and not (outcome.check and outcome.check.changed_tests)


def ranked(attempts: Iterable[tuple[AcpOutcome, str | None, int]]) -> list[RankedAttempt]:
    """Takes each one's outcome, model and count of changed lines."""
    found: list[RankedAttempt] = []
    for outcome, model, lines in sorted(attempts, key=lambda each: _key(each[0], each[2])):
        attempt = RankedAttempt(
            child_id=outcome.child_id,
            engine=outcome.engine,
            model=model,
            record_id=outcome.record_id,
            status=outcome.status,
            check=outcome.check.status if outcome.check else None,
            changed_tests=outcome.check.changed_tests if outcome.check else [],
            changed_lines=lines,
            cost_usd=outcome.usage.cost_usd if outcome.usage else None,
        )
        found.append(attempt.model_copy(update={"reason": _reason(outcome, attempt, found[-1] if found else None)}))
    return found


def _key(outcome: AcpOutcome, lines: int) -> tuple[bool, bool, bool, int, float]:
    cost = outcome.usage.cost_usd if outcome.usage else None
    weakened = bool(outcome.check and outcome.check.changed_tests)
    return not has_passed(outcome), not outcome.changed_files, weakened, lines, math.inf if cost is None else cost


def _reason(outcome: AcpOutcome, attempt: RankedAttempt, above: RankedAttempt | None) -> str:
    tests = f"changed tests: {listed(attempt.changed_tests, 3)}" if attempt.changed_tests else ""
    if not has_passed(outcome):
        if outcome.error_class == "check":
            return f"{'timed out in' if attempt.check == 'timeout' else 'failed'} its check" + (
                f", and {tests}" if tests else ""
            )
        return "was stopped" if outcome.status == "interrupted" else f"did not finish ({outcome.error_class})"
    if tests or not outcome.changed_files:
        return f"passed, but {tests or 'changed nothing'}"
    if above is None:
        return "passed, with the tests untouched"
    if attempt.changed_lines > above.changed_lines:
        return "passed, with more changed lines"
    dearer = attempt.cost_usd is not None and above.cost_usd is not None and attempt.cost_usd > above.cost_usd
    return "passed, at a higher cost" if dearer else "passed, as good as the one above"
