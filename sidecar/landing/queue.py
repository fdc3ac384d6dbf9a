"""The merge queue. What it writes is exactly what was checked, all at once."""

from collections.abc import Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import dataclass, field
from functools import partial

import anyio

from sidecar.base.errors import ConfigError, Refused, SidecarError
from sidecar.base.text import listed, one_line
from sidecar.events import CheckResult
from sidecar.landing.candidate import Candidate, CheckFailed
from sidecar.landing.request import Destination
from sidecar.landing.round import Round
from sidecar.landing.stage import LandingContext, Stage, Trial
from sidecar.workspaces.apply import transaction
from sidecar.workspaces.apply.batch import try_merge
from sidecar.workspaces.apply.branch import Branch, add_to, require_committable
from sidecar.workspaces.apply.committed import changes_to
from sidecar.workspaces.apply.merging import Conflict
from sidecar.workspaces.apply.part import Part, Selection
from sidecar.workspaces.apply.target import State
from sidecar.workspaces.apply.transaction import ApplyResult, Moved
from sidecar.workspaces.blobs import Changes, versions_in
from sidecar.workspaces.locks import explained, in_turn, key_of
from sidecar.workspaces.operations import WorktreeOperations
from sidecar.workspaces.worktree import LOCKS

_run = anyio.to_thread.run_sync
_TRIES = 3
"""To check files that the user keeps changing."""
_UPDATE = "`send {} --update` gives the child the present files"


@dataclass(frozen=True)
class LandOptions:
    branch: Branch | None = None
    checks: bool = True
    by_user: bool = True
    is_typed: bool = False
    """The user has named this one attempt just now. It lands wherever they are, and also if it never passed."""
    earlier: tuple[Candidate, ...] = ()
    """Those that this `land` has landed in an earlier pass. Their checks must still pass."""


async def options_for(
    operations: WorktreeOperations, request: Destination, *, by_user: bool, is_typed: bool
) -> LandOptions:
    """`operations` are those of any of the attempts."""
    if request.no_check and not by_user:
        raise Refused("only the user can skip the check")
    branch = None
    if request.branch is not None:
        await _run(operations.worktree.find_project, operations.here)
        branch = await _run(Branch.new, operations.worktree.project, request.branch, request.message)
    return LandOptions(branch, not request.no_check, by_user, is_typed)


@dataclass
class Outcome:
    landed: dict[Candidate, ApplyResult] = field(default_factory=dict)
    errors: dict[Candidate, SidecarError] = field(default_factory=dict)
    checks: list[CheckResult] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


async def land(context: LandingContext, candidates: Sequence[Candidate], options: LandOptions) -> Outcome:
    """In their order. One that cannot land is set aside, and the others do."""
    outcome = Outcome()
    async with AsyncExitStack() as stack:
        parts: dict[Candidate, Part] = {}
        for candidate in candidates:
            try:
                parts[candidate] = await _part_of(candidate, options, stack, next(iter(parts.values()), None))
            except SidecarError as error:
                outcome.errors[candidate] = error
        if parts:
            await _land(context, parts, options, outcome)
    if any(not parts[each].target.parent for each in outcome.landed):  # a parent still uses its frozen copy
        with anyio.CancelScope(shield=True), suppress(OSError, Refused):  # it stands, and `prune` can do this
            await _run(context.manager.drop_frozen)
    return outcome


async def apply(context: LandingContext, candidate: Candidate, options: LandOptions) -> ApplyResult:
    """A queue of one. Raises what has kept it from landing."""
    outcome = await land(context, [candidate], options)
    error = outcome.errors.get(candidate)
    if error is None:
        result = outcome.landed[candidate]
        notes = [*outcome.notes, *result.notes]
        if options.branch:
            notes.insert(0, f"They are on the new branch {options.branch.name}. Your files are as they were.")
        return ApplyResult(result.files, notes)
    effect = "no branch was made" if options.branch else "nothing was applied"
    cause = str(error).removeprefix("nothing was applied: ").rstrip(".")
    fix = _UPDATE.format(candidate.name)
    if isinstance(error, CheckFailed):
        skip = ", and --no-check applies it all the same" if options.by_user else ""
        raise CheckFailed(f"{effect}: {cause}. {fix}{skip}", error.details)
    if isinstance(error, Conflict):
        raise Conflict(error.paths, f"{effect}: {cause}. {fix}, to resolve that")
    raise error


async def require_merges(operations: WorktreeOperations, name: str, paths: Sequence[str]) -> None:
    """A trial, which changes nothing. Raises Conflict; any other objection is left to the apply."""
    try:
        async with operations.part(Selection(paths, by_user=False, accepted=())) as part:
            await anyio.to_thread.run_sync(try_merge, part)
    except Conflict as error:
        cause = str(error).removeprefix("nothing was applied: ")
        raise Conflict(error.paths, f"nothing was applied: {cause}. {_UPDATE.format(name)}, to resolve that") from None
    except Refused:
        return


async def _part_of(candidate: Candidate, options: LandOptions, stack: AsyncExitStack, first: Part | None) -> Part:
    selection = Selection(candidate.paths, options.by_user, candidate.accepted, with_applied=bool(options.branch))
    part = await stack.enter_async_context(candidate.operations.part(selection))
    if first and (part.worktree.project, part.target.name) != (first.worktree.project, first.target.name):
        raise ConfigError(f"it belongs in {part.target.name} at {part.worktree.project}; land it apart from the others")
    if options.branch:
        require_committable(part)
    elif not options.is_typed:
        await _run(part.target.require_same_branch, part.worktree)
    return part


async def _land(context: LandingContext, parts: dict[Candidate, Part], options: LandOptions, outcome: Outcome) -> None:
    first = next(iter(parts.values()))
    target = first.target
    lock = context.manager.folder / LOCKS / f"land-{key_of(target.parent.folder if target.parent else target.root)}"
    async with AsyncExitStack() as stack:
        if options.checks:  # two that check at once would each spoil the other's result
            await _run(stack.enter_context, in_turn(lock, "checking what it will apply", target.tell))
        for tries in range(1, _TRIES + 1):
            try:
                with explained("nothing was applied"):
                    return await _land_once(context, parts, options, outcome)
            except Moved as moved:
                if tries == _TRIES:
                    raise
                target.tell(f"{listed(moved.names, 5)} changed during the check, so that runs again.")


async def _land_once(
    context: LandingContext, parts: dict[Candidate, Part], options: LandOptions, outcome: Outcome
) -> None:
    first = next(iter(parts.values()))
    target = first.target
    store = first.worktree.store
    trials = _trials(parts, options)
    state = await _run(target.state) if trials else None
    start = None
    if options.branch:
        names = {name for part in parts.values() for name in part.changes}
        start = await _run(changes_to, options.branch.tip, target.root, target.root, store, target.fence.hidden, names)
    known = []
    has_one_check = len(set(trials.values())) == 1
    if state is not None and not start and has_one_check and await _run(_is_as_checked, parts, state):
        known = [each.result for each in parts if each.result]
        trials = {}
    async with AsyncExitStack() as stack:
        stage = Stage(context, stack, first.worktree, target.parent)
        sifted = Round(parts, trials, stage, store, start, context.config.children.check_timeout_s)
        if trials or len(parts) > 1 or options.branch:
            await sifted.sift(list(parts))
        else:  # it is merged only once, as it is written
            sifted.accepted = list(parts)
    if accepted := [parts[each] for each in sifted.accepted]:
        await _run(accepted[0].worktree.store.adopt, store, versions_in(start or {}))
        try:
            results = await _run(partial(_write, accepted, options.branch, start or {}, state))
        except Conflict as conflict:
            words = f"the changes conflict with the project's in {listed(conflict.paths)}"
            outcome.errors |= dict.fromkeys(parts, Conflict(conflict.paths, words))
            return
        outcome.landed = dict(zip(sifted.accepted, results, strict=True))
        outcome.checks = sifted.checks or known
        outcome.notes = list(dict.fromkeys([*_passed_words(sifted.checks), *sifted.notes, *stage.notes]))
    outcome.errors |= sifted.errors


def _trials(parts: dict[Candidate, Part], options: LandOptions) -> dict[Candidate, Trial]:
    if not options.checks:
        return {}
    changing = [each for each, part in parts.items() if part.changes]
    trials = {each: Trial.of(each) for each in (*options.earlier, *changing)}
    if options.is_typed:  # the user may take an attempt that has failed, but not a plan
        trials = {each: trial for each, trial in trials.items() if each.has_passed or parts[each].worktree.meta.is_plan}
    return {each: trial for each, trial in trials.items() if trial}


def _is_as_checked(parts: dict[Candidate, Part], state: State) -> bool:
    """Whether the merge will be the very files on which its only attempt has passed."""
    if len(parts) > 1:
        return False
    [(candidate, part)] = parts.items()
    is_same_work = bool(candidate.terms and candidate.terms.progress.checked == part.work.digest)
    return candidate.has_passed and is_same_work and part.is_all and part.target.is_start_of(part.worktree, state)


def _write(parts: list[Part], branch: Branch | None, start: Changes, state: State | None) -> list[ApplyResult]:
    if branch:
        return add_to(branch, parts, start, state)
    return transaction.apply(parts, state)


def _passed_words(checks: list[CheckResult]) -> list[str]:
    return [
        f"`{one_line(each.command, 200)}` passed on the merged files." for each in checks if each.status == "passed"
    ]
