"""Admitting a job: all that is decided, and all that the user is asked, before its first child starts."""

from collections.abc import Sequence
from dataclasses import replace

import anyio

from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.brief.request import DelegateRequest
from sidecar.child.child import Child, parent_of
from sidecar.child.context import ChildContext
from sidecar.child.grant import Grant, Unsent
from sidecar.config.reading import validated
from sidecar.environments.local.launching.confinement import without_sandbox
from sidecar.events import Ask
from sidecar.history.seed import Seed, seed_from
from sidecar.permissions.policy import can_write
from sidecar.pool.admission import caps, granting, wording
from sidecar.pool.admission.engines import chosen_engine
from sidecar.pool.admission.granting import Admission, Applicant
from sidecar.pool.admission.inputs import inputs_for
from sidecar.pool.admission.reuse import attempts_among, source_named, with_check_of
from sidecar.pool.questions import Questions
from sidecar.pool.roster import Roster
from sidecar.workspaces.worktree import Worktree


class Admitter:
    def __init__(self, context: ChildContext, roster: Roster, questions: Questions) -> None:
        self._context = context
        self._roster = roster
        self._questions = questions
        self._goes_unconfined = False
        self._asking_about_sandbox = anyio.Lock()

    def engine_for(self, caller: str, request: DelegateRequest) -> str:
        config = self._context.config
        name = request.engine or config.children.engine
        return chosen_engine(config, name, self._context.breakers, self._roster.engine_of(caller) or None)

    async def admit(
        self, caller: str, attempts: Sequence[DelegateRequest], *, by_user: bool, seed: Seed | None, ask_s: float | None
    ) -> Admission:
        """The attempts differ only in engine and model. The user is asked once for them all."""
        context = self._context
        request = attempts[0]
        in_plan = request.implied.in_plan
        asker = parent_of(caller) if in_plan else caller
        record = self._roster.record_of(asker)
        applicant = self.applicant(asker, request.on, by_user=by_user)
        caps.check_size(context.config, request.task)
        source = None
        if request.from_:
            source = await source_named(request.from_, caller, by_user, self._roster, context)
            request = await with_check_of(source, request, self._roster.ledger)
        granted = await granting.grant(request, applicant)
        if record and not (by_user or in_plan):
            caps.check_repeats(context.config, request.task, await record.epoch("child"))
        if record and request.forks:
            seed = seed_from(record.row, await record.history(), request.fork_turns)
        granted = await self._with_inputs(replace(granted, seed=seed), caller, request, applicant, source)
        engines = [self.engine_for(caller, each) for each in attempts]
        granted.progress.unconfined = await self.may_go_unconfined(caller, granted.grant, engines, ask_s)
        if in_plan:
            granted, _ = await granting.weigh_check(granted, request, applicant)
            granted.progress.cleared_for = "all"
            return granted.granting(in_plan=True)
        granted = await self._weighed(caller, granted, request, applicant, ask_s)
        if granted.needs_yes and len(attempts) > 1:
            names = f"{len(attempts)} attempts ({', '.join(dict.fromkeys(engines))})"
            question = self.question_to_start(caller, names, granted, request)
            await self._questions.require_yes(question, ask_s, f"the policy {granted.policy_name}")
            granted.progress.cleared_for = "all"
        return granted

    def applicant(self, caller: str, machine: str | None, *, by_user: bool) -> Applicant:
        context = self._context
        return Applicant(
            context.config,
            context.session.child_policy,
            self._roster.present.get(caller),
            by_user,
            context.fence(context.session.roots),
            context.machines.named(machine),
        )

    async def _weighed(
        self, caller: str, granted: Admission, request: DelegateRequest, applicant: Applicant, ask_s: float | None
    ) -> Admission:
        granted, asks = await granting.weigh_check(granted, request, applicant)
        if asks:
            question = wording.question_to_check(caller, self._roster.engine_of(caller), granted)
            await self._questions.require_yes(question, ask_s, "that check")
        return granted

    async def with_check(self, caller: str, child: Child, command: str, *, by_user: bool, ask_s: float | None) -> Grant:
        """A child's grant with another check, which is weighed as a new child's would be."""
        given: Json = {"task": "check", "check": command}
        if (earlier := child.grant.check) and command.strip():
            given |= {"retries": earlier.retries, "no_worse": earlier.no_worse}
        request = validated(DelegateRequest, given, "send")
        applicant = self.applicant(caller, child.grant.on, by_user=by_user)
        granted = Admission(child.record.row.policy, child.grant, child.progress)
        granted = granted.granting(check=granting.check_for(request, child.grant.policy, applicant))
        return (await self._weighed(caller, granted, request, applicant, ask_s)).grant

    def question_to_start(self, caller: str, engine: str, granted: Admission, request: DelegateRequest) -> Ask:
        where = self._context.machines.named(request.on).where
        return wording.question_to_start(caller, self._roster.engine_of(caller), engine, granted, request, where)

    async def _with_inputs(
        self, granted: Admission, caller: str, request: DelegateRequest, applicant: Applicant, source: Worktree | None
    ) -> Admission:
        compared = await attempts_among(request.diff, caller, applicant.by_user, self._roster, self._context)
        diff = request.diff
        if (in_plan := request.implied.in_plan) and in_plan.reviews and not diff:
            compared = {"plan": self._context.manager.named(in_plan.reviews)}
            diff = tuple(compared)
        reviewed = None
        if len(compared) == 1:
            [reviewed] = compared.values()
        if reviewed and not request.worktree and can_write(granted.grant.policy, sandboxed=True):
            raise Refused("a child that reviews an attempt must not edit it; give it a worktree, or the policy review")
        if reviewed and reviewed.has_files:
            source = source or reviewed
        brief, content = await inputs_for(request, granted, applicant.parent, self._context)
        granted.progress.unsent = Unsent(
            history=granted.seed.text if granted.seed else None,
            diff=diff,
            attempts={ref: attempt.folder.name for ref, attempt in compared.items()},
            source=source.folder.name if source else None,
            protect=request.protect,
            files=dict(request.implied.files),
            content=content,
        )
        return granted.granting(brief=brief, reviews=reviewed.folder.name if reviewed else None)

    async def may_go_unconfined(self, caller: str, grant: Grant, engines: list[str], ask_s: float | None) -> bool:
        """Whether there is no sandbox, and the user has said yes to that, once for the session. Raises if they must."""
        if grant.needs_sandbox or not any(self._context.config.engine(name).needs_sandbox for name in engines):
            return False
        cause = await self._context.machines.named(grant.on).missing_sandbox(grant.policy)
        if cause is None:
            return False
        async with self._asking_about_sandbox:
            if not self._goes_unconfined:
                question = wording.question_without_sandbox(caller, engines[0], cause)
                try:
                    await self._questions.require_yes(question, ask_s, "that")
                except Refused:
                    raise without_sandbox(cause) from None
                self._goes_unconfined = True
        return True
