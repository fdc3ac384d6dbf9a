"""Whether a check's run on merged files keeps attempts from landing. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass

from sidecar.base.redact import masked
from sidecar.base.text import clip, listed, one_line, printable
from sidecar.checks.comparison import compared
from sidecar.checks.verdict import Verdict, runners_fault, status_of
from sidecar.environments.command import CommandResult
from sidecar.events import CheckResult
from sidecar.landing.candidate import Candidate, CheckFailed

_SHOWN_FAILURES = 5


@dataclass(frozen=True)
class Weighed:
    verdict: Verdict
    is_worse: bool = False
    """Something fails that passes without the attempts."""
    is_unfixed: bool = False
    """What one of them was to fix fails."""

    @property
    def objects(self) -> bool:
        return self.is_worse or self.is_unfixed

    def failure(self, limit_s: float, where: str) -> CheckFailed:
        verdict = self.verdict
        tests = verdict.broken or verdict.still_failing
        if tests:
            cause = f"`{one_line(masked(verdict.command), 200)}` fails: {one_line(masked(listed(sorted(tests), 5)))}."
        else:
            words = verdict.failure_words(limit_s)
            cause = words[0].lower() + words[1:]
        outputs = [
            f"{case.id}\n{clip(case.output, 1500)}" for case in verdict.failures[:_SHOWN_FAILURES] if case.output
        ]
        details = "\n\n".join(outputs) or verdict.run.output.text()[-3000:]
        return CheckFailed(" ".join([f"{where}, {cause}", *verdict.all_notes]), printable(masked(details)))


def is_green(run: CommandResult, owners: Sequence[Candidate]) -> bool:
    """`owners` are the candidates whose check it is."""
    had_tests = any(each.result and each.result.tests and each.result.tests.ran for each in owners)
    return status_of(run) == "passed" and bool(run.report or not had_tests)


def weighed(command: str, run: CommandResult, baseline: CommandResult, owners: Sequence[Candidate]) -> Weighed:
    """Of a run that is not green."""
    verdict = Verdict(command, run, baseline=status_of(baseline))
    if run.passed:
        verdict.cause = runners_fault(run) or "it exited with 0, but its tests did not run."
    results = [each.result for each in owners]
    if run.fault or run.obstacle:
        return Weighed(verdict, is_worse=True)
    if not (run.report and baseline.report):
        is_worse = verdict.baseline == "passed" or bool(baseline.report and baseline.report.has_finished)
        return Weighed(verdict, is_worse, is_unfixed=any(map(_was_to_turn_it_green, results)))
    found = compared(baseline.report, run.report)
    verdict.fixed = found.fixed
    verdict.broken = [*found.turned_red, *found.new_failures]
    verdict.still_failing = found.still_failing
    has_stopped_sooner = baseline.report.has_finished and not run.report.has_finished
    is_worse = bool(verdict.broken) or verdict.baseline == "passed" or has_stopped_sooner
    fixed = {name for result in results if result and result.tests for name in result.tests.fixed}
    has_never_passed = any(not each.has_passed for each in owners)
    verdict.has_passed = (
        not is_worse and run.report.explains_exit_code and all(each.check and each.check.no_worse for each in owners)
    )
    return Weighed(verdict, is_worse, is_unfixed=has_never_passed or not fixed.isdisjoint(found.still_failing))


def _was_to_turn_it_green(result: CheckResult | None) -> bool:
    return result is None or result.status != "passed" or result.baseline in ("failed", "timeout")
