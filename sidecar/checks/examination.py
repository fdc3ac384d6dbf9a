"""A verdict on one snapshot: the check, its confirmation, the user's tests on its code, and its own on theirs."""

import posixpath
import re
from collections.abc import Awaitable, Callable, Iterable
from dataclasses import replace

import anyio

from sidecar.base.tasks import task_group
from sidecar.base.text import clip, listed
from sidecar.checks.by_text import changed_tests_in
from sidecar.checks.comparison import Comparison, compared
from sidecar.checks.patterns import is_test
from sidecar.checks.runner import CheckRunner, expects_failure
from sidecar.checks.splitting import Split, split
from sidecar.checks.verdict import CANNOT_START, Verdict, excuse_early_exit, runners_fault, status_of
from sidecar.environments.command import CommandResult
from sidecar.runners.report import Case, Report
from sidecar.workspaces.snapshot import Snapshot

_run = anyio.to_thread.run_sync
Baseline = Callable[[], Awaitable[CommandResult | None]]
_SHOWN_CHARS = 1200
_FAILURE = re.compile(r"^[ \t]*(?:not ok\b|(?:--- )?FAIL|\d+ failing|Failures?:|Traceback|[✖✕✗])", re.MULTILINE)


class Examination:
    """Of `snapshot`, in which the attempt answers for the changes of `own`."""

    def __init__(
        self, runner: CheckRunner, snapshot: Snapshot, own: Snapshot, verdict: Verdict, *, no_worse: bool
    ) -> None:
        self._runner = runner
        self._no_worse = no_worse
        self._baseline: CommandResult | None = None
        self._comparison = Comparison()
        self._changed: set[str] = set()
        """The changed tests, named from the project's top."""
        self._run_ahead: dict[str, CommandResult] = {}
        """By the digest of its files."""
        self._own = own
        self.snapshot = snapshot
        self.split = Split()
        self.verdict = verdict

    async def carry_out(self, baseline: Baseline) -> None:
        """Raises what keeps a command from being run."""
        verdict = self.verdict

        async def take_baseline() -> None:
            self._baseline = await baseline()
            if self._baseline:
                verdict.baseline = status_of(self._baseline)
                if self._own.store and self._runner.environment.sandboxed:
                    ahead.start_soon(self._run_users_tests_ahead)

        async with task_group() as ahead:
            await self._runner.together(take_baseline, lambda: self._runner.first(self.snapshot, verdict.run))
            excuse_early_exit(verdict.run, self._baseline if self._own.changes else verdict.run)
            await _run(self._read_changes)
            is_green = self._weigh()
            if not is_green:
                ahead.cancel_scope.cancel()
        if not is_green and self._has_turned_red():
            is_green = await self._confirm_red()
        if is_green:
            await self._runner.together(self._confirm_green, self._run_own_tests_on_old_code)
        verdict.changed_tests = sorted({*verdict.changed_tests, *self._own.shown(self._changed)})
        verdict.has_passed = is_green and not verdict.cause
        if verdict.has_passed and self._own.changes:
            self._name_evidence()

    async def _run_on(self, snapshot: Snapshot, only: Iterable[str] = ()) -> CommandResult:
        return excuse_early_exit(await self._runner.run(snapshot, only), self._baseline)

    async def _run_users_tests_ahead(self) -> None:
        """Beside the first run, since they are needed if that passes."""
        likely = await _run(self._split_by, [self._baseline])
        if likely.users_tests:
            snapshot = self.snapshot.overlaid(likely.users_tests)
            self._run_ahead[snapshot.digest] = await self._run_on(snapshot)

    def _split_by(self, runs: list[CommandResult | None]) -> Split:
        files = {self._in_project(case) for run in runs if run and run.report for case in run.report.cases.values()}
        before = self._baseline.report if self._baseline else None
        loaded = {self._in_project(before.cases[name]) for name in before.ran} if before else set()
        return split(self._own, self.verdict.command, files, loaded)

    def _in_project(self, case: Case) -> str:
        if not case.file:
            return ""
        return posixpath.normpath(posixpath.join(self._own.prefix, case.file))

    def _read_changes(self) -> None:
        if self._own.store is None:
            self.verdict.changed_tests = changed_tests_in(self._own, self.verdict.command)
            return
        reports = [each.report for each in (self._baseline, self.verdict.run) if each and each.report]
        self.split = self._split_by([self._baseline, self.verdict.run])
        self._changed.update(self.split.tampered)
        if self.split.tampered:
            self.verdict.notes.append(
                f"Read the changes to {listed(self._own.shown(self.split.tampered), 5)}: by their text, they alter "
                "a test inside the code, or reach into the tests or their runner."
            )
        if not reports:
            self._changed.update(self.split.silenced)

    # One run beside the baseline

    def _weigh(self) -> bool:
        """Whether the deciding run is green, before any confirmation."""
        verdict = self.verdict
        run = verdict.run
        before = self._baseline.report if self._baseline else None
        verdict.cause = ""
        if run.report is None:
            if run.passed and before and before.cases:
                self._changed.update(self.split.settings)
                verdict.cause = "it exited with 0, but the tests that ran on the untouched files did not run."
            return run.passed and not verdict.cause
        found = compared(before, run.report)
        self._comparison = found
        verdict.fixed = found.fixed
        verdict.broken = [*found.turned_red, *found.new_failures]
        verdict.still_failing = found.still_failing
        if run.obstacle or run.fault or run.code is None:
            return False
        if self._no_worse and found.still_failing and not verdict.broken:
            if not (run.report.has_finished and run.report.explains_exit_code):
                verdict.notes.append(
                    "--no-worse did not count: the test runner is not the check's last step, or stopped early."
                )
                return False
        elif run.code != 0:
            return False
        elif fault := runners_fault(run):
            verdict.cause = fault
            return False
        return self._account_for(found.gone)

    def _account_for(self, gone: list[Case]) -> bool:
        """Whether each of these tests can be put down to a file that is then named as changed."""
        if not gone:
            return True
        names = listed(sorted(case.id for case in gone), 5)
        if self._own.store:
            blamed = self._files_behind(gone)
        else:
            blamed = set(self.verdict.changed_tests)
        if not blamed:
            self.verdict.cause = f"these tests ran on the untouched files, and are now skipped or missing: {names}."
            return False
        self._changed.update(blamed if self._own.store else ())
        self.verdict.notes.append(f"These tests are now skipped or missing: {names}.")
        return True

    def _files_behind(self, cases: list[Case]) -> set[str]:
        """Each test's own file if the attempt has touched that, and else its fixtures, helpers and settings."""
        touched = self.split.users_tests.keys()
        reports = [each.report for each in (self._baseline, self.verdict.run) if each and each.report]
        with_tests = {self._in_project(case) for report in reports for case in report.cases.values()}
        found: set[str] = set()
        for file in set(map(self._in_project, cases)):
            if file in touched:
                found |= {file}
            else:
                found |= (touched - with_tests) or touched
        return found

    # Confirmation

    def _has_turned_red(self) -> bool:
        run = self.verdict.run
        if run.obstacle or run.fault or run.code in (None, *CANNOT_START) or not self._baseline:
            return False
        if run.report:
            return bool(self._comparison.turned_red) or (
                self.verdict.baseline == "passed" and not self.verdict.broken and run.code != 0
            )
        return self.verdict.baseline == "passed" and run.code != 0

    async def _confirm_red(self) -> bool:
        """Run all of it again. What has turned red is broken, unless it then passes twice."""
        verdict = self.verdict
        doubtful = set(self._comparison.turned_red)
        is_by_test = bool(doubtful)
        for _ in range(2):
            again = await self._run_on(self.snapshot)
            doubtful &= again.report.with_status("passed") if again.report else set()
            if not (doubtful if is_by_test else again.passed):
                return False
        verdict.flaky += sorted(doubtful)
        if doubtful != set(verdict.broken):
            verdict.broken = [name for name in verdict.broken if name not in doubtful]
            return False
        verdict.notes.append("The check failed once and then passed twice, so it is flaky.")
        verdict.run = again
        return self._weigh()

    async def _confirm_green(self) -> None:
        """The user's own versions of the tests run on its code, which is also the second run of what it has fixed."""
        if self.split.users_tests and self._baseline and not expects_failure(self.verdict.command):
            await self._run_users_tests()
        elif self.verdict.fixed:
            again = await self._run_on(self.snapshot, only=self.verdict.fixed)
            if not (again.report and again.report.cases.keys() >= set(self.verdict.fixed)):
                again = await self._run_on(self.snapshot)
            self._require_fixed_in(again)
        elif self.verdict.baseline in ("failed", "timeout") and self.verdict.run.code == 0:
            again = await self._run_on(self.snapshot)
            if status_of(again) != "passed":
                self.verdict.cause = "it passed once and then failed on the same files, so it is flaky."

    def _had_tests(self) -> bool:
        return bool(self._baseline and self._baseline.report and self._baseline.report.cases)

    def _require_fixed_in(self, again: CommandResult) -> None:
        verdict = self.verdict
        passed = set()
        if again.report:
            passed = again.report.with_status("passed")
        if flaky := [name for name in verdict.fixed if name not in passed]:
            verdict.flaky += flaky
            verdict.fixed = [name for name in verdict.fixed if name in passed]
            if not self._no_worse:
                verdict.cause = (
                    f"these tests passed once and then failed, so they are flaky: {listed(sorted(flaky), 5)}."
                )

    # The user's tests on its code, and its tests on the user's code

    async def _run_users_tests(self) -> None:
        with_users_tests = self.snapshot.overlaid(self.split.users_tests)
        theirs = self._run_ahead.pop(with_users_tests.digest, None) or await self._run_on(with_users_tests)
        worse = self._worse_in(theirs)
        if worse is not None and not {case.id for case in worse}.intersection(self.verdict.fixed):
            again = self._worse_in(theirs := await self._run_on(with_users_tests))
            self.verdict.flaky += [
                case.id for case in worse if again is None or case.id not in {each.id for each in again}
            ]
            worse = again
        elif worse is not None:  # a test that it seems to have fixed may only be flaky
            self._require_fixed_in(await self._run_on(self.snapshot))
            worse = [case for case in worse if case.id not in self.verdict.flaky] or None
        passed = set()
        if theirs.report:
            passed = theirs.report.with_status("passed")
        self._comparison.new += [name for name in self.verdict.fixed if name not in passed]
        self.verdict.fixed = [name for name in self.verdict.fixed if name in passed]
        if worse:
            self._changed.update(self._files_behind(worse))
            shown = "".join(f"\n{case.id}\n{clip(case.output, _SHOWN_CHARS)}".rstrip() for case in worse[:2])
            self.verdict.notes.append(
                f"Your version of {listed([case.id for case in worse], 5)} fails on its code.{shown}"
            )
        elif worse is not None:
            self._changed.update(self._without_a_test_to_blame(theirs))
            failure = _first_failure(theirs.output.text())
            self.verdict.notes.append(
                f"With your versions of the tests, the check fails on its code.\n{failure}".strip()
            )

    def _worse_in(self, theirs: CommandResult) -> list[Case] | None:
        """The tests that fail only in that run, or do not run there.

        None if it is no worse; no test if only the whole check is.
        """
        own = self.verdict.run
        if theirs.report and own.report:
            failing = theirs.report.with_status("failed") - own.report.with_status("failed")
            if failing:
                return [theirs.report.cases[name] for name in sorted(failing)]
        before = self._baseline.report if self._baseline else None
        if before and own.report and theirs.code == own.code:
            gone = compared(before, theirs.report or Report({})).gone
            known = {case.id for case in self._comparison.gone}
            if unrun := [case for case in gone if case.id not in known]:
                return [replace(case, output="It is skipped, or does not run.") for case in unrun]
        is_worse = own.code == 0 and not theirs.passed and not self._has_written_the_first_tests(theirs)
        if is_worse and self._without_a_test_to_blame(theirs):
            return []
        return None

    def _has_written_the_first_tests(self, theirs: CommandResult) -> bool:
        """A baseline with no test does not show that: the old code may have kept the runner from starting."""
        if self.verdict.run.report is None or self._had_tests() or (theirs.report and theirs.report.cases):
            return False
        return not any(users and is_test(name) for name, (_, users) in self.split.users_tests.items())

    def _without_a_test_to_blame(self, theirs: CommandResult) -> set[str]:
        """Where all of the user's tests pass, a check can still fail for lack of the new ones, as by its coverage."""
        if theirs.report and theirs.report.has_finished and theirs.report.ran:
            return self.split.settings
        changes = self.split.users_tests
        return {name for name, (_, users) in changes.items() if users} | self.split.settings or set(changes)

    async def _run_own_tests_on_old_code(self) -> None:
        verdict = self.verdict
        report = verdict.run.report
        if not (self._baseline and self.split.users_code and self._own.changes.keys() - self._code_alone()):
            return
        on_old_code = self.snapshot.overlaid(self.split.users_code)
        if report is None:
            if verdict.baseline == "passed" and status_of(await self._run_on(on_old_code)) == "failed":
                verdict.failing_first = self._own.shown(self.split.users_tests)
            return
        touched = {*self.split.users_tests, *(self._own.changes.keys() - self._code_alone()), ""}
        old = set()
        if self._baseline.report:
            old = self._baseline.report.with_status("failed")
        passed = report.with_status("passed") - old
        own = {name for name in passed if self._in_project(report.cases[name]) in touched}
        own = own or passed.intersection(self._comparison.new)
        new = own.intersection(self._comparison.new)
        for tests in (new, own - new):  # the older ones in its files may be many, and matter only if no new one fails
            if tests and not verdict.failing_first:
                verdict.failing_first = sorted(await self._failing_on(on_old_code, tests, new))

    async def _failing_on(self, snapshot: Snapshot, tests: set[str], new: set[str]) -> set[str]:
        """A new test that cannot even be loaded there counts."""
        report = (await self._run_on(snapshot, only=sorted(tests))).report
        if report is None:
            return set()
        failing = tests & report.with_status("failed")
        if any(case.is_load_error for case in report.cases.values()):
            failing |= (tests & new) - report.cases.keys()
        return failing

    def _code_alone(self) -> set[str]:
        return self.split.users_code.keys() - self.split.users_tests.keys()

    def _name_evidence(self) -> None:
        verdict = self.verdict
        report = verdict.run.report
        if report:
            touched = {*self._own.changes, ""}
            verdict.added = [name for name in self._comparison.new if self._in_project(report.cases[name]) in touched]
        was_red = verdict.baseline == "failed" and self._baseline and self._baseline.code not in CANNOT_START
        has_turned_green = was_red and verdict.run.code == 0 and (report is None or self._had_tests())
        if verdict.fixed or (has_turned_green and not verdict.changed_tests):
            verdict.evidence = "fixed"
        elif verdict.failing_first:
            verdict.evidence = "tested"


def _first_failure(output: str) -> str:
    """Of a runner that is not known. Where no line looks like a failure, the output's end."""
    found = _FAILURE.search(output)
    if found:
        return output[found.start() : found.start() + _SHOWN_CHARS]
    return output[-_SHOWN_CHARS:]
