"""Finding the objections among a job's best attempts."""

from collections.abc import Mapping, Sequence

from sidecar.base.errors import SidecarError, explained
from sidecar.base.tasks import task_group
from sidecar.checks.cross_testing import objection
from sidecar.checks.ranking import Entrant, in_order, would_apply
from sidecar.checks.runner import CheckRunner
from sidecar.checks.standalone import unasking
from sidecar.child.context import ChildContext
from sidecar.child.prepare import environment_of, operations_of
from sidecar.child.supervisor import ChildSupervisor
from sidecar.environments.command import Command

MOST_CROSSED = 5


async def cross(
    entrants: Sequence[Entrant], children: Mapping[str, ChildSupervisor], context: ChildContext
) -> list[str]:
    """Gives the entrants their objections. Returns notes on what could not be run."""
    crossed = [each for each in in_order(entrants) if would_apply(each.outcome)][:MOST_CROSSED]
    examined = {each.id: found for each in crossed if (found := children[each.id].examination)}
    notes = []

    async def try_on(rival: Entrant) -> None:
        child = children[rival.id]
        own = examined[rival.id]
        authors = {
            name: other
            for name, other in examined.items()
            if other.verdict.added and other.snapshot.digest != own.snapshot.digest
        }
        if not (authors and child.grant.check):
            return
        try:
            worktree = (await operations_of(child, context)).worktree
            spec = environment_of(child, context, worktree, in_worktree=True)
            async with context.machines.named(child.grant.on).open_environment(spec) as environment:
                command = Command(child.grant.check.command, child.grant.check.is_users)
                runner = CheckRunner(environment, command, unasking(child.grant.policy, [], []))
                for name, author in authors.items():
                    if found := await objection(name, author, own, runner):
                        rival.objections.append(found)
        except (SidecarError, OSError) as error:
            notes.append(f"The other attempts' tests could not be run on {rival.id}: {explained(error)}")

    rivals = [each for each in crossed if each.id in examined]
    if all(each.outcome.sandboxed for each in rivals):  # each run then has ports of its own
        async with task_group() as tasks:
            for rival in rivals:
                tasks.start_soon(try_on, rival)
    else:
        for rival in rivals:
            await try_on(rival)
    return notes
