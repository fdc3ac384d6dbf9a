"""One pass of the merge queue: finding the attempts that can land together on the target as it is now."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import anyio

from sidecar.base.errors import SidecarError
from sidecar.base.text import listed
from sidecar.checks.verdict import Verdict, excuse_early_exit
from sidecar.events import CheckResult
from sidecar.landing.candidate import Candidate, CheckFailed
from sidecar.landing.stage import Stage, Trial
from sidecar.landing.weighing import Weighed, is_green, weighed
from sidecar.workspaces.apply.batch import Batch
from sidecar.workspaces.apply.merging import Conflict
from sidecar.workspaces.apply.part import Part
from sidecar.workspaces.blobs import BlobStore, Changes
from sidecar.workspaces.changes import folded

_run = anyio.to_thread.run_sync
_MOST_HALVINGS = 5


@dataclass
class _Merged:
    batch: Batch
    members: list[Candidate] = field(default_factory=list)
    conflicts: dict[Candidate, Conflict] = field(default_factory=dict)


class Round:
    def __init__(
        self,
        parts: dict[Candidate, Part],
        trials: dict[Candidate, Trial],
        stage: Stage,
        store: BlobStore,
        start: Changes | None,
        limit_s: float,
    ) -> None:
        """`start` leads from the user's files to a branch's, if that is the target.

        A trial with no part is of an attempt that has landed before, and runs on every merge.
        """
        self._parts = parts
        self._trials = trials
        self._stage = stage
        self._store = store
        self._start = start or {}
        self._is_for_branch = start is not None
        self._limit_s = limit_s
        self.accepted: list[Candidate] = []
        self.errors: dict[Candidate, SidecarError] = {}
        self.checks: list[CheckResult] = []
        """On the merge of all that are accepted."""
        self.notes: list[str] = []

    async def sift(self, group: Sequence[Candidate]) -> None:
        """Accept as many of them as can land on those accepted so far, halving the group on a failure."""
        merged = await _run(self._merge, [*self.accepted, *group])
        newcomers = merged.members[len(self.accepted) :]
        if not newcomers:
            self.errors |= merged.conflicts
            return
        outcomes, notes = await self._check(merged, confirms=len(newcomers) == 1)
        if not outcomes or not outcomes[-1].objects:
            self.accepted = merged.members
            self.errors |= merged.conflicts
            self.checks = [each.verdict.result() for each in outcomes]
            self.notes = notes
        elif len(group) == 1:
            self.errors[group[0]] = self._failure(outcomes[-1], notes)
        else:
            half = len(group) // 2
            await self.sift(group[:half])
            await self.sift(group[half:])

    def _merge(self, candidates: Sequence[Candidate]) -> _Merged:
        merged = _Merged(Batch(self._store, self._start))
        for candidate in candidates:
            try:
                merged.batch.add(self._parts[candidate])
            except Conflict as conflict:
                merged.conflicts[candidate] = self._explained(conflict, merged)
            else:
                merged.members.append(candidate)
        return merged

    def _explained(self, conflict: Conflict, merged: _Merged) -> Conflict:
        files = listed(conflict.paths)
        steps = zip(merged.members, merged.batch.steps, strict=True)
        if rivals := [each.name for each, (_, moves) in steps if not moves.keys().isdisjoint(conflict.paths)]:
            words = f"the changes conflict with those of {listed(rivals)} in {files}"
        elif not self._is_for_branch:
            words = f"the changes conflict with the project's in {files}"
        elif own := [name for name in conflict.paths if name in self._start]:
            words = (
                f"the changes in {listed(own)} build on your uncommitted work, or on other files than the branch has"
            )
        else:
            words = f"the changes conflict with newer commits in {files}"
        return Conflict(conflict.paths, words)

    async def _check(self, merged: _Merged, *, confirms: bool) -> tuple[list[Weighed], list[str]]:
        """Each distinct check, up to the first that objects."""
        moves = await _run(merged.batch.without_secrets)
        outcomes = []
        notes = []
        concerned = [*(each for each in self._trials if each not in self._parts), *merged.members]
        for trial in dict.fromkeys(self._trials[each] for each in concerned if each in self._trials):
            owners = [each for each in concerned if self._trials.get(each) == trial]
            outcome = await self._weigh(trial, moves, owners, confirms=confirms)
            if not outcome.verdict.has_passed and (confirms or not outcome.is_worse):
                needed = await self._needed_uncommitted(trial, moves, owners)
                if needed:
                    notes.append(
                        f"The check passes only with uncommitted work of yours, which is not on the branch: {needed}. "
                        "Commit that too."
                    )
                    outcome = Weighed(outcome.verdict, outcome.is_worse)
                elif not outcome.objects:
                    notes.append(f"{outcome.verdict.failure_words(self._limit_s)} It fails without these changes too.")
            outcomes.append(outcome)
            if outcome.objects:
                break
        return outcomes, notes

    async def _weigh(self, trial: Trial, moves: Changes, owners: list[Candidate], *, confirms: bool) -> Weighed:
        """With `confirms` a failure decides, so it stands unless the check then passes twice."""
        stage = self._stage
        run = await stage.run(trial, moves)
        if is_green(run, owners):
            return Weighed(Verdict(trial.command, run, has_passed=True))
        baseline = await stage.baseline(trial, self._start)
        if is_green(excuse_early_exit(run, baseline), owners):
            return Weighed(Verdict(trial.command, run, has_passed=True))
        outcome = weighed(trial.command, run, baseline, owners)
        if not (confirms and outcome.objects) or run.code is None:
            return outcome
        for _ in range(2):
            run = excuse_early_exit(await stage.run(trial, moves, again=True), baseline)
            if not is_green(run, owners):
                return outcome
        return Weighed(Verdict(trial.command, run, has_passed=True, flaky=outcome.verdict.broken))

    async def _needed_uncommitted(self, trial: Trial, moves: Changes, owners: list[Candidate]) -> str:
        """The files of the user's with which a branch would pass, narrowed down by halving."""

        async def passes_with(names: list[str]) -> bool:
            kept = {name: moves[name] for name in moves.keys() - set(names)}
            return is_green(await self._stage.run(trial, kept), owners)

        needed = [name for name, change in self._start.items() if moves.get(name) == change]
        if not (needed and await passes_with(needed)):
            return ""
        for _ in range(_MOST_HALVINGS):
            half = len(needed) // 2
            if half and await passes_with(needed[:half]):
                needed = needed[:half]
            elif half and await passes_with(needed[half:]):
                needed = needed[half:]
        return listed(folded(needed))

    def _failure(self, outcome: Weighed, notes: list[str]) -> CheckFailed:
        outcome.verdict.notes += notes
        where = "on the branch" if self._is_for_branch else "on the present files"
        if self.accepted:
            where += " with the attempts before it"
        return outcome.failure(self._limit_s, where)
