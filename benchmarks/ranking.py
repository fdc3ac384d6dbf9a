"""Score the order of attempts on patches whose verdict is known.

Usage: python -m benchmarks.ranking CORPUS

A corpus has one task a line, as JSON, and may be gzipped. A task has `source`, `repo` and `candidates`.
A candidate has `patch`, `resolved`, and optionally `regression_ok` (false if it fails the check) and `changed_tests`.
"""

import argparse
import itertools
import random
import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from statistics import fmean, quantiles
from typing import NamedTuple
from unittest import mock

from pydantic import BaseModel, Field

from benchmarks.padding import padded
from sidecar.base.errors import ConfigError, SidecarError
from sidecar.checks import patches
from sidecar.checks.diffs import file_diffs
from sidecar.checks.ranking import Entrant, in_order
from sidecar.cli.records.replay import recorded_runs
from sidecar.cli.tables import table
from sidecar.config.reading import validated
from sidecar.events import AcpOutcome, CheckResult

RESAMPLES = 2000
MOST_CANDIDATES = 16  # every subset is ranked
HEADINGS = ["", "tasks", "sets", "ours", "chance", "chance if passed", "oracle", "ours - chance if passed (95%)"]


class Candidate(BaseModel):
    patch: str
    resolved: bool
    regression_ok: bool | None = None
    changed_tests: list[str] = Field(default_factory=list)

    @property
    def passes(self) -> bool:
        return self.regression_ok is not False


class Task(BaseModel):
    source: str
    repo: str
    candidates: list[Candidate] = Field(max_length=MOST_CANDIDATES)


class Attempt(NamedTuple):
    candidate: Candidate
    entrant: Entrant


class Trial(NamedTuple):
    """One set of attempts, and the chance that each way of picking takes a right one."""

    size: int
    is_mixed: bool
    all_pass: bool
    ours: float
    chance: float
    chance_if_passed: float
    oracle: float


Results = list[tuple[Task, list[Trial]]]


def attempt_of(candidate: Candidate, name: str) -> Attempt:
    check = CheckResult(
        command="test", status="passed" if candidate.passes else "failed", changed_tests=candidate.changed_tests
    )
    outcome = AcpOutcome(
        child_id=name,
        engine="unnamed",
        record_id=name,
        status="completed" if candidate.passes else "error",
        error_class=None if candidate.passes else "check",
        changed_files=[file.path for file in file_diffs(candidate.patch)],
        check=check,
    )
    return Attempt(candidate, Entrant(outcome, candidate.patch))


def attempts_at(task: Task) -> list[Attempt]:
    return [attempt_of(candidate, str(number)) for number, candidate in enumerate(task.candidates)]


def both_orders(attempts: Sequence[Attempt]) -> tuple[list[str], list[str]]:
    """The ids, best first, for the input and for its reverse. The sort is stable, so only ties change places."""
    entrants = [each.entrant for each in attempts]
    return [each.id for each in in_order(entrants)], [each.id for each in in_order(entrants[::-1])]


def trial_of(attempts: Sequence[Attempt]) -> Trial:
    forward, backward = both_orders(attempts)
    tied_for_first = forward[: forward.index(backward[0]) + 1]
    verdicts = [each.candidate.resolved for each in attempts]
    passed = [each.candidate.resolved for each in attempts if each.candidate.passes]
    return Trial(
        size=len(attempts),
        is_mixed=any(verdicts) and not all(verdicts),
        all_pass=len(passed) == len(attempts),
        ours=fmean(each.candidate.resolved for each in attempts if each.entrant.id in tied_for_first),
        chance=fmean(verdicts),
        chance_if_passed=fmean(passed or verdicts),
        oracle=any(verdicts),
    )


def trials_of(task: Task) -> list[Trial]:
    attempts = attempts_at(task)
    return [trial_of(subset) for size in (2, 3, 5) for subset in itertools.combinations(attempts, size)]


def select(results: Results, size: int, *, mixed: bool = False, passing: bool = False) -> Results:
    def is_wanted(trial: Trial) -> bool:
        return trial.size == size and (trial.is_mixed or not mixed) and (trial.all_pass or not passing)

    return [(task, wanted) for task, trials in results if (wanted := list(filter(is_wanted, trials)))]


def row(name: str, results: Results) -> list[str]:
    """Each task weighs the same, however many sets it has."""
    if not results:
        return [name, "0", "0", "-", "-", "-", "-", "-"]
    shares = [
        fmean(fmean(getattr(trial, way) for trial in trials) for _, trials in results)
        for way in ("ours", "chance", "chance_if_passed", "oracle")
    ]
    sets = sum(len(trials) for _, trials in results)
    return [name, str(len(results)), str(sets), *(f"{share:.1%}" for share in shares), advantage(results)]


def advantage(results: Results) -> str:
    """Points over a random passing pick, with a bootstrap interval that resamples whole repositories."""
    by_repository = defaultdict(list)
    for task, trials in results:
        by_repository[task.repo].append(100 * fmean(trial.ours - trial.chance_if_passed for trial in trials))
    points = f"{fmean(itertools.chain(*by_repository.values())):+.1f}"
    if len(by_repository) < 2:
        return points
    totals = [(sum(gains), len(gains)) for gains in by_repository.values()]
    dice = random.Random(0)
    means = []
    for _ in range(RESAMPLES):
        sums, counts = zip(*dice.choices(totals, k=len(totals)), strict=True)
        means.append(sum(sums) / sum(counts))
    cuts = quantiles(means, n=40)
    return f"{points} ({cuts[0]:+.1f} to {cuts[-1]:+.1f})"


def picks_table(results: Results) -> str:
    headline = select(results, 3, mixed=True, passing=True)
    rows = [row("3, mixed, all pass", headline)]
    for source in sorted({task.source for task, _ in headline}):
        rows.append(row(f"  {source}", [each for each in headline if each[0].source == source]))
    for repo in sorted({task.repo for task, _ in headline}):
        rows.append(row(f"  without {repo}", [each for each in headline if each[0].repo != repo]))
    rows.append(row("2, mixed, all pass", select(results, 2, mixed=True, passing=True)))
    for size in (3, 5):
        rows.append(row(str(size), select(results, size)))
        rows.append(row(f"{size}, mixed", select(results, size, mixed=True)))
    return table(HEADINGS, rows)


def place_of(own: Attempt, rivals: Sequence[Attempt]) -> float:
    """Attempts that are tied share the mean of their places."""
    return fmean(order.index(own.entrant.id) for order in both_orders([own, *rivals]))


def padding_gains(task: Task) -> Iterator[tuple[str, bool]]:
    """For each wrong patch that passes, way of padding and mixed passing triple: whether its place improves.

    A patch that changes no code is left out: any code at all lifts it, by an earlier rule.
    """
    passing = [each for each in attempts_at(task) if each.candidate.passes]
    for own in passing:
        others = [each for each in passing if each is not own]
        pairs = [pair for pair in itertools.combinations(others, 2) if any(each.candidate.resolved for each in pair)]
        if own.candidate.resolved or not pairs or not own.entrant.changes_code:
            continue
        places = [place_of(own, pair) for pair in pairs]
        for way, patch in padded(own.candidate.patch, [each.candidate.patch for each in others]):
            longer = attempt_of(own.candidate.model_copy(update={"patch": patch}), own.entrant.id)
            for pair, place in zip(pairs, places, strict=True):
                yield way, place_of(longer, pair) < place


def padding_table(tasks: Sequence[Task]) -> str:
    gains = defaultdict(list)
    for task in tasks:
        for way, has_gained in padding_gains(task):
            gains[way].append(has_gained)
    rows = [[way, str(len(each)), f"{sum(each)} ({fmean(each):.1%})"] for way, each in gains.items()]
    return table(["a wrong patch, padded with", "triples", "it rises in"], rows)


def report(file: str) -> str:
    tasks = [validated(Task, value, where) for where, value in recorded_runs(file)]
    if not any(len(task.candidates) >= 2 for task in tasks):
        raise ConfigError(f"{file} has no task with two candidates or more, so there is nothing to rank; see --help")
    # A patch is in many sets, and is read once.
    with mock.patch.object(patches, "footprint_of", lru_cache(patches.footprint_of)):
        return picks_table([(task, trials_of(task)) for task in tasks]) + "\n\n" + padding_table(tasks)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    print(report(parser.parse_args().corpus))


if __name__ == "__main__":
    try:
        main()
    except SidecarError as error:
        sys.exit(str(error))
