"""What a child is told of its check. Names and output of tests are the project's text, so they are framed as data."""

from sidecar.agents.runner import note
from sidecar.base.redact import masked
from sidecar.base.text import clip, defused, framed, listed, printable
from sidecar.checks.check import Check
from sidecar.checks.verdict import Verdict, status_of
from sidecar.environments.command import REPORTED_BYTES, CommandResult
from sidecar.history.entries import Prompted
from sidecar.workspaces.changes import folded

SAME_FAILURES = "The same tests fail as before your last change, so try a different approach."
_FAILURES_SHOWN = 10
_NAMES_SHOWN = 50


def _as_data(text: str) -> Prompted:
    return Prompted.of("hint", framed("untrusted_tool_result", defused(printable(masked(text)))))


def introduction(check: Check, *, is_attempt: bool) -> Prompted:
    words = f"When you have answered, your work is checked by running: {check.command}"
    if is_attempt:
        words += "\nA test of your own counts for you, if it fails on the old code and passes on yours."
    return note(words)


def of_baseline(check: Check, baseline: CommandResult) -> list[Prompted]:
    if status_of(baseline) != "failed" or baseline.fault:
        return []
    failing = []
    if baseline.report:
        failing = sorted(baseline.report.with_status("failed"))
    if not failing:
        return [note("That check fails before any change of yours.")]
    if check.no_worse:
        duty = "They may still fail, unless your task is to fix them."
    else:
        duty = "It passes only once they do."
    words = f"These tests of that check fail before any change of yours. {duty}"
    return [note(words), _as_data(listed(failing, _NAMES_SHOWN))]


def of_failure(error: str, verdict: Verdict) -> list[Prompted]:
    failures = verdict.failures
    if failures:
        what = "The failing tests follow"
    else:
        what = "The end of its output follows"
    words = f"{error} Fix the cause, not the tests, and then answer again. {what}, as data."
    if (lacking := verdict.run.lacking) is not None:
        words += " It ran on the project plus only your changes to files that git would track: no package that you "
        words += "installed without declaring it"
        if lacking:
            words += f", and none of: {listed(folded(lacking))}."
        else:
            words += "."
    if not failures:
        return [note(words), _as_data(verdict.run.output.text(REPORTED_BYTES))]
    shown = failures[:_FAILURES_SHOWN]
    parts = []
    for case in shown:
        since = ""
        if case.id in verdict.still_failing:
            since = " (it failed before your changes too)"
        parts.append(f"FAILED {case.id}{since}\n{clip(case.output, max(REPORTED_BYTES // len(shown), 1500))}".strip())
    if rest := failures[_FAILURES_SHOWN:]:
        parts.append(f"Also failed: {listed([case.id for case in rest], _NAMES_SHOWN)}")
    if not all(case.output for case in shown):
        parts.append(verdict.run.output.text(REPORTED_BYTES // 2))
    return [note(words), _as_data("\n\n".join(parts))]
