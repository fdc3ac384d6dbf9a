"""The state of a session's children, for the `children` tool, the command and the Python API."""

from typing import Literal

from sidecar.base.text import listed, one_line
from sidecar.checks.ranking import evidence_words, test_counts
from sidecar.child.grant import Terms
from sidecar.events import AcpOutcome, CheckedTests, CheckResult, Ranking, Status, Usage, Value, total_usage
from sidecar.history.rows import RecordRow
from sidecar.workspaces.metadata import is_open


class ChildState(Value):
    child_id: str
    engine: str
    policy: str
    record_id: str
    task: str
    """Its first line or so."""
    status: Status | Literal["running"]
    stop_reason: str | None
    usage: Usage | None
    has_worktree: bool


def state_of(row: RecordRow) -> ChildState:
    outcome = None
    if row.outcome:
        outcome = AcpOutcome.model_validate(row.outcome)
    spent = Terms.of(row).progress.spent
    return ChildState(
        child_id=row.child_id,
        engine=row.engine,
        policy=row.policy,
        record_id=row.id,
        task=one_line(row.task or "", 120),
        status=outcome.status if outcome else "running",
        stop_reason=outcome.stop_reason if outcome else None,
        usage=total_usage(spent if outcome else [*spent, None]),
        has_worktree=is_open(row.worktree),
    )


def usage_words(usage: Usage | None) -> str:
    if usage is None:
        return ""
    tokens = usage.total_tokens or (usage.input_tokens or 0) + (usage.output_tokens or 0)
    parts = [f"{tokens:,} tokens" if tokens else "", f"${usage.cost_usd:.2f}" if usage.cost_usd else ""]
    return ", ".join(filter(None, parts)) + (" (partial)" if usage.partial else "")


def check_words(check: CheckResult) -> str:
    verdict = {"passed": "passed", "timeout": "timed out"}.get(check.status, "failed")
    words = f"`{one_line(check.command, 100)}` {verdict}" + (f", at run {check.runs}" if check.runs > 1 else "")
    if check.status == "passed" and check.baseline and not check.changed_tests:
        words += f", {evidence_words(check.evidence, check.tests, has_own_test=bool(check.new_tests))}"
    return words


def verdict_of(outcome: AcpOutcome) -> str:
    """In one line, with its rank if it has one."""
    words = grounds_of(outcome)
    if outcome.ranking and len(outcome.ranking.order) > 1:
        words += f"; the best of {len(outcome.ranking.order)}"
    return one_line(words, 400)


def grounds_of(outcome: AcpOutcome) -> str:
    """What follows the word of its verdict, in one line."""
    check = outcome.check
    if outcome.question:
        return one_line(outcome.question, 400)
    if outcome.status == "interrupted":
        return "it did not finish"
    if outcome.error and not (check and outcome.error_class == "check"):
        return one_line(outcome.error, 400)
    if check is None:
        return "no check was run"
    words = check_words(check)
    if check.status != "passed" and check.tests and (counts := test_counts(check.tests)):
        words += f" ({counts})"
    if check.changed_tests:
        words += f", but it changed tests: {listed(check.changed_tests, 3)}"
    return one_line(words, 400)


def test_lines(check: CheckResult) -> list[str]:
    tests = check.tests or CheckedTests()
    lists = {
        "Fixed": tests.fixed,
        "Broken": tests.broken,
        "Still failing": tests.still_failing,
        "Flaky": tests.flaky,
        "New, and failing on the old code": check.new_tests,
        "Changed tests": check.changed_tests,
    }
    lines = [f"{name}: {listed(ids, 8)}" for name, ids in lists.items() if ids]
    if check.log and check.status != "passed":
        lines.append(f"Log: {check.log}")
    return lines


def objection_lines(ranking: Ranking) -> list[str]:
    """The tests by which the best attempts object to each other, and what a judge has said."""
    lines = []
    for attempt in ranking.attempts[:3]:
        for each in attempt.objections[:2]:
            lines.append(f"{attempt.child_id} fails {each.test}, a new test of {each.child_id}:\n{each.output}".strip())
    return lines + [f"The judge on {each.child_id}: {each.judge}" for each in ranking.attempts if each.judge]


def outcome_lines(outcome: AcpOutcome) -> list[str]:
    """All that a person should know of an outcome, besides its status and its answer."""
    counts = {"Refused": outcome.denied, "Ran without approval": outcome.unasked}
    facts = {
        "Changed": listed(outcome.changed_files),
        **{name: ", ".join(f"{count} {kind}" for kind, count in kinds.items()) for name, kinds in counts.items()},
        "Check": check_words(outcome.check) if outcome.check else "",
    }
    lines = [outcome.error, *outcome.notes, *(f"{name}: {fact}" for name, fact in facts.items() if fact)]
    if outcome.check:
        lines += test_lines(outcome.check)
    if usage := usage_words(outcome.usage):
        lines.append(f"Usage: {usage}")
    return [line for line in lines if line]
