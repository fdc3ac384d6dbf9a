"""What is known of one snapshot, and the words for it."""

from dataclasses import dataclass, field, replace

from sidecar.base.redact import masked
from sidecar.base.text import listed, one_line
from sidecar.environments.command import REPORTED_BYTES, CommandResult
from sidecar.events import CheckedTests, CheckResult, CheckStatus, Evidence
from sidecar.runners.report import Case

CANNOT_START = (126, 127)
_LISTED = 200


def status_of(run: CommandResult) -> CheckStatus:
    if run.code is None and not run.fault:
        return "timeout"
    if run.passed and not runners_fault(run):
        return "passed"
    return "failed"


def excuse_early_exit(run: CommandResult, baseline: CommandResult | None) -> CommandResult:
    """What the untouched files do too is the project's own way. A test that is lost by it is still missed."""
    is_usual = baseline and baseline.report and baseline.report.exits_early
    if run.code == 0 and run.report and not run.report.has_finished and (is_usual or baseline is run):
        run.report = replace(run.report, has_finished=True, exits_early=True)
    return run


def runners_fault(run: CommandResult) -> str:
    """Why a run that exited with 0 proves nothing."""
    report = run.report
    if report is None:
        return ""
    if failed := sorted(report.with_status("failed")):
        return f"it exited with 0, but these tests failed: {listed(failed, 5)}."
    if not report.has_finished:
        return "it exited with 0 before its tests had ended."
    return "" if report.ran else "it ran no test."


@dataclass
class Verdict:
    """It is filled in as the runs go, so that a cancelled check still has its output."""

    command: str
    run: CommandResult = field(default_factory=CommandResult)
    """The run that decides."""
    has_passed: bool = False
    cause: str = ""
    """Why it has not, where that is not the run's own exit code."""
    baseline: CheckStatus | None = None
    fixed: list[str] = field(default_factory=list)
    broken: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    flaky: list[str] = field(default_factory=list)
    added: list[str] = field(default_factory=list)
    """The attempt's own new tests."""
    failing_first: list[str] = field(default_factory=list)
    """Those of its tests that fail on the old code."""
    changed_tests: list[str] = field(default_factory=list)
    evidence: Evidence = "none"
    notes: list[str] = field(default_factory=list)
    log: str | None = None

    @property
    def failures(self) -> list[Case]:
        """The tests that fail, the broken ones first."""
        cases = self.run.report.cases if self.run.report else {}
        return [cases[name] for name in (*self.broken, *self.still_failing) if name in cases]

    @property
    def all_notes(self) -> list[str]:
        notes: list[str] = masked([*self.run.notes, *self.notes])
        return notes

    @property
    def can_be_retried(self) -> bool:
        """Whether it failed in a way that a child may be able to fix."""
        return not (self.has_passed or self.run.fault or self.run.code in CANNOT_START)

    def result(self, runs: int = 1) -> CheckResult:
        status: CheckStatus = "passed"
        if not self.has_passed:
            was_cut_short = self.run.code is None and not self.run.fault
            status = "timeout" if was_cut_short else "failed"
        tests = None
        if self.run.report:
            tests = CheckedTests(
                ran=len(self.run.report.ran),
                fixed=_shown(self.fixed),
                broken=_shown(self.broken),
                still_failing=_shown(self.still_failing),
                flaky=_shown(self.flaky),
            )
        return CheckResult(
            command=masked(self.command),
            status=status,
            exit_code=self.run.code,
            output=self.run.output.text(REPORTED_BYTES),
            runs=runs,
            changed_tests=self.changed_tests,
            baseline=self.baseline,
            tests=tests,
            evidence=self.evidence,
            new_tests=_shown(self.failing_first[:_LISTED]),
            log=self.log,
        )

    def failure_words(self, limit_s: float) -> str:
        run = self.run
        name = f"The check `{one_line(masked(self.command), 200)}`"
        if run.obstacle or self.cause:
            return f"{name} has not passed: {one_line(masked(run.obstacle or self.cause), 2000)}"
        if run.fault or run.code in CANNOT_START:
            cause = run.fault or f"exit code {run.code}: a program was not found, or cannot be run"
            return f"{name} could not start ({cause}). Correct the command, or install what it needs."
        if run.code is None:
            return f"{name} did not end within children.check_timeout_s ({limit_s:g} s)."
        return f"{name} failed with exit code {run.code}."


def _shown(ids: list[str]) -> list[str]:
    return [one_line(masked(name), 500) for name in sorted(ids)]
