"""`land`: the merge queue, with a way back to their children for the attempts that it sets aside."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Protocol

from sidecar.base.errors import SidecarError
from sidecar.base.tasks import task_group
from sidecar.base.text import defused, framed, listed
from sidecar.checks.ranking import would_apply
from sidecar.child.grant import FollowUp
from sidecar.events import AcpOutcome, Landed, LandResult, SetAside
from sidecar.landing.candidate import Candidate, CheckFailed
from sidecar.landing.queue import LandOptions, Outcome
from sidecar.workspaces.apply.merging import Conflict
from sidecar.workspaces.apply.part import HeldBack


class Attempts(Protocol):
    """The attempts of a session, or those of the ledger, by the names that the caller has for them."""

    async def land(self, names: Sequence[str], accepted: dict[str, list[str]], options: LandOptions) -> Outcome:
        """One pass. `accepted` has the files that run by themselves to which the user has said yes."""

    async def accepts(self, candidate: Candidate, names: list[str]) -> bool:
        """Ask the user for that yes."""

    async def send(self, name: str, message: FollowUp) -> AcpOutcome: ...


async def land_all(attempts: Attempts, names: Sequence[str], options: LandOptions, retries: int) -> LandResult:
    landed: list[Landed] = []
    set_aside: dict[str, SetAside] = {}
    accepted: dict[str, list[str]] = {}
    last = Outcome()
    waiting = list(dict.fromkeys(names))
    tries = dict.fromkeys(waiting, retries)
    while waiting:
        try:
            outcome = await attempts.land(waiting, accepted, options)
        except SidecarError as error:
            if not landed:
                raise
            last.notes.append(f"The others did not land: {error}")
            break
        for candidate, result in outcome.landed.items():
            notes = list(result.notes)
            set_aside.pop(candidate.name, None)
            if tries[candidate.name] < retries:
                notes.append(f"{candidate.name} did not fit at first, and its child reworked it, so its diff is new.")
            landed.append(
                Landed(child_id=candidate.child_id, record_id=candidate.record_id, files=result.files, notes=notes)
            )
            last = outcome
        options = replace(options, earlier=(*options.earlier, *outcome.landed))
        again: set[str] = set()
        async with task_group() as tasks:
            for candidate, fault in outcome.errors.items():
                name = candidate.name
                set_aside[name] = candidate.set_aside(fault)
                if isinstance(fault, HeldBack) and await attempts.accepts(candidate, fault.names):
                    accepted[name] = fault.names
                    again.add(name)
                elif isinstance(fault, Conflict | CheckFailed) and tries[name]:
                    tries[name] -= 1
                    message = FollowUp(_words_for(fault), options.branch.tip if options.branch else "")
                    tasks.start_soon(_retry, partial(attempts.send, name, message), name, set_aside, again)
        waiting = [name for name in waiting if name in again]
    branch = options.branch.name if options.branch and options.branch.exists else None
    return LandResult(
        landed=landed, set_aside=list(set_aside.values()), checks=last.checks, branch=branch, notes=last.notes
    )


async def _retry(
    send: Callable[[], Awaitable[AcpOutcome]], name: str, set_aside: dict[str, SetAside], again: set[str]
) -> None:
    try:
        outcome = await send()
    except SidecarError as error:
        cause = f"It could not go back to its child: {error}"
    else:
        if would_apply(outcome) or (outcome.status == "completed" and outcome.check is None):
            again.add(name)
            return
        cause = f"It went back to its child, and {_shortfall(outcome)}"
    earlier = set_aside[name]
    set_aside[name] = earlier.model_copy(update={"message": f"{earlier.message.rstrip('.')}. {cause}"})


def _shortfall(outcome: AcpOutcome) -> str:
    if outcome.check and outcome.check.changed_tests:
        return f"that changed tests: {listed(outcome.check.changed_tests, 5)}"
    if outcome.status == "completed":
        return "no change of its own is left"
    return f"that ended so: {outcome.error or 'it was stopped'}"


def _words_for(fault: SidecarError) -> str:
    details = fault.details if isinstance(fault, CheckFailed) else ""
    data = framed("untrusted_tool_result", defused(f"{fault}\n\n{details}".strip()))
    return (
        f"Your work could not land. Make it fit the present files, and keep what others have done. The cause:\n{data}"
    )
