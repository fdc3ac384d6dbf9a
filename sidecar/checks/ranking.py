"""The order of several attempts at one task, with the reason for each rank. No I/O."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from sidecar.base.text import listed, one_line
from sidecar.checks import patches
from sidecar.events import AcpOutcome, CheckedTests, Evidence, Objection, RankedAttempt

_EVIDENCE: tuple[Evidence, ...] = ("fixed", "tested", "none")


class Standing(NamedTuple):
    """What the tests say of an attempt. In each field, less is better."""

    has_failed: bool
    is_unchecked: bool
    broken: int
    unfixed: int
    changes_nothing: bool
    changes_no_code: bool
    changes_tests: bool
    objections: int
    evidence: int
    lacks_own_test: bool


@dataclass
class Entrant:
    outcome: AcpOutcome
    patch: str
    """Its changes, as a unified diff."""
    model: str | None = None
    changed_lines: int = 0
    objections: list[Objection] = field(default_factory=list)
    judged: int | None = None
    """Its rank among those that a judge was given."""
    judges_reason: str | None = None

    @property
    def id(self) -> str:
        return self.outcome.child_id

    @cached_property
    def changes_code(self) -> bool:
        return patches.changes_code(self.patch)

    @property
    def standing(self) -> Standing:
        check = self.outcome.check
        has_failed = not has_passed(self.outcome)
        if check and check.tests and has_failed:
            tests = check.tests
        else:
            tests = CheckedTests()
        is_checked = bool(check) and self.outcome.error_class == "no_progress"  # the circuit's stop runs the check
        return Standing(
            has_failed=has_failed,
            is_unchecked=has_failed and self.outcome.error_class != "check" and not is_checked,
            broken=len(tests.broken),
            unfixed=-len(tests.fixed),
            changes_nothing=not self.outcome.changed_files,
            changes_no_code=not self.changes_code,
            changes_tests=bool(check and check.changed_tests),
            objections=len(self.objections),
            evidence=_EVIDENCE.index(check.evidence if check else "none"),
            lacks_own_test=not (check and check.new_tests),
        )


def has_passed(outcome: AcpOutcome) -> bool:
    return outcome.status == "completed" and bool(outcome.check and outcome.check.status == "passed")


def would_apply(outcome: AcpOutcome) -> bool:
    """Whether `apply` takes it as the best attempt, and so whether `first` stops the others for it."""
    return has_passed(outcome) and bool(outcome.changed_files) and not (outcome.check and outcome.check.changed_tests)


def verdict_word(outcome: AcpOutcome) -> str:
    """`passed`, `failed`, `unchecked`, `question` or `stopped`."""
    if outcome.question:
        return "question"
    if outcome.status == "interrupted":
        return "stopped"
    if outcome.status == "error":
        return "failed"
    if outcome.check is None:
        return "unchecked"
    return "passed" if has_passed(outcome) else "failed"


def evidence_label(outcome: AcpOutcome) -> str:
    """What its verdict rests on, for a narrow column."""
    check = outcome.check
    tests = (check and check.tests) or CheckedTests()
    if outcome.tasks:
        return f"{sum(task.status == 'succeeded' for task in outcome.tasks)}/{len(outcome.tasks)} tasks"
    if outcome.question:
        return ""
    if check is None or outcome.error_class not in (None, "check"):
        return (outcome.error_class or "").replace("_", " ")
    if check.status == "timeout":
        return "timed out"
    if check.status == "failed":
        failing = len(tests.broken) + len(tests.still_failing)
        return f"{failing} failing" if failing else "check"
    if check.changed_tests:
        return "edits tests"
    if check.evidence == "fixed" and tests.fixed:
        return f"{len(tests.fixed)} fixed"
    return {"fixed": "fixed", "tested": "new test", "none": "none"}[check.evidence]


def in_order(entrants: Sequence[Entrant]) -> list[Entrant]:
    """Best first. The text of the patches decides only between those that tests and judge leave level."""
    rivals = [each for each in entrants if has_passed(each.outcome)] or list(entrants)
    scores = dict(zip((each.id for each in rivals), patches.scores([each.patch for each in rivals]), strict=True))
    return sorted(entrants, key=lambda each: (*_decided(each), -scores.get(each.id, 0)))


def _decided(entrant: Entrant) -> tuple[Standing, float]:
    return entrant.standing, float("inf") if entrant.judged is None else entrant.judged


def disagree(one: Entrant, other: Entrant) -> bool:
    """Whether each has a test that the other fails, and no judge has decided between them."""
    if one.judged is not None and other.judged is not None:
        return False
    return _objects(one, other) and _objects(other, one)


def _objects(author: Entrant, rival: Entrant) -> bool:
    return any(each.child_id == author.id for each in rival.objections)


def ranked(entrants: Sequence[Entrant]) -> list[RankedAttempt]:
    order = in_order(entrants)
    found = []
    for number, entrant in enumerate(order):
        outcome = entrant.outcome
        neighbours = [*order[max(number - 1, 0) : number], *order[number + 1 : number + 2]]
        is_toss_up = has_passed(outcome) and any(_decided(each) == _decided(entrant) for each in neighbours)
        attempt = RankedAttempt(
            child_id=outcome.child_id,
            engine=outcome.engine,
            model=entrant.model,
            record_id=outcome.record_id,
            status=outcome.status,
            check=outcome.check.status if outcome.check else None,
            changed_tests=outcome.check.changed_tests if outcome.check else [],
            changed_lines=entrant.changed_lines,
            cost_usd=outcome.usage.cost_usd if outcome.usage else None,
            evidence=outcome.check.evidence if outcome.check else "none",
            objections=entrant.objections,
            toss_up=is_toss_up,
            judge=entrant.judges_reason,
            reason=_reason(entrant) + ("; a toss-up" if is_toss_up else ""),
        )
        found.append(attempt)
    return found


def _reason(entrant: Entrant) -> str:
    outcome = entrant.outcome
    check = outcome.check
    if not (check and has_passed(outcome)):
        return _failure(outcome)
    if check.changed_tests:
        return f"passed, but changed tests: {listed(check.changed_tests, 3)}"
    if not outcome.changed_files:
        return "passed, but changed nothing"
    if not entrant.changes_code:
        return "passed, but changed only comments or documents"
    if entrant.objections:
        first = entrant.objections[0]
        words = f"passed, but fails a new test of {first.child_id}: {one_line(first.test, 100)}"
    else:
        words = f"passed, {evidence_words(check.evidence, check.tests, has_own_test=bool(check.new_tests))}"
    if entrant.judged is not None:
        words += f"; the judge's number {entrant.judged + 1}"
    return words


def _failure(outcome: AcpOutcome) -> str:
    check = outcome.check
    if outcome.question:
        return "has a question"
    if outcome.error_class != "check":
        if outcome.status == "interrupted":
            return "was stopped"
        if check and outcome.error_class == "no_progress":
            return f"did not finish (no_progress); its check: {check.status}"
        return f"did not finish ({outcome.error_class})"
    if check and check.status == "timeout":
        words = "timed out in its check"
    else:
        words = "failed its check"
    if check and check.tests and (counts := test_counts(check.tests)):
        words += f" ({counts})"
    if check and check.changed_tests:
        words += f", and changed tests: {listed(check.changed_tests, 3)}"
    return words


def test_counts(tests: CheckedTests) -> str:
    lists = {"fixed": tests.fixed, "broken": tests.broken, "still failing": tests.still_failing, "flaky": tests.flaky}
    return ", ".join(f"{len(ids)} {name}" for name, ids in lists.items() if ids)


def evidence_words(evidence: Evidence, tests: CheckedTests | None, *, has_own_test: bool) -> str:
    """Follows "passed, "."""
    if evidence == "none":
        return "but no test shows that the task was done"
    if evidence == "tested":
        return "with a new test that fails on the old code"
    count = len(tests.fixed) if tests else 0
    if count:
        words = f"and fixed {count} failing test{'s' * (count != 1)}"
    else:
        words = "where the old code fails"
    return f"{words}, with a new test" if has_own_test else words
