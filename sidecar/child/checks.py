"""The check: a command that the sidecar itself runs when a child says that it is done."""

from contextlib import suppress

import anyio

from sidecar.agents.agent import Agent
from sidecar.agents.runner import Prompt, note
from sidecar.base.errors import SidecarError, explained
from sidecar.base.redact import masked
from sidecar.base.text import defused, framed, listed
from sidecar.checks.changed_tests import changed_tests_in
from sidecar.checks.results import can_be_retried, failure_words, result_of
from sidecar.checks.running import CheckRun, CheckSpec, run_check
from sidecar.child.child import Check, Child
from sidecar.child.context import ChildContext
from sidecar.child.prepare import SetUp
from sidecar.environments.stream import Lost
from sidecar.events import AcpOutcome, CheckResult, ChildCheck
from sidecar.history.entries import Decided, Prompted
from sidecar.permissions.policy import can_write
from sidecar.workspaces.changes import folded, snapshot_of
from sidecar.workspaces.in_place import InPlace
from sidecar.workspaces.layout.layout import LayoutSpec
from sidecar.workspaces.snapshot import Snapshot
from sidecar.workspaces.survey import differing
from sidecar.workspaces.worktree import Worktree

_run = anyio.to_thread.run_sync


class Checker:
    """The checks of one turn of a child."""

    def __init__(self, check: Check, child: Child, context: ChildContext, set_up: SetUp) -> None:
        self._check = check
        self._child = child
        self._context = context
        self._set_up = set_up
        self._worktree: Worktree | None = None
        self._in_place: InPlace | None = None
        self._start: Snapshot | None = None
        """Of a workspace that is not the child's own, as the child found it."""
        self._error = ""
        self._digest = ""
        """Of the snapshot that the result counts for."""
        self.result: CheckResult | None = None
        self.notes: list[str] = []
        """Of the latest run."""
        self.output: bytearray | None = None
        """The end of the check's output, while it runs."""

    async def begin(self) -> None:
        """Before an agent is prompted."""
        self._worktree = await self._context.worktree_around(self._child.id)
        if self._worktree is None:
            self._in_place = self._in_place or await _run(InPlace, self._set_up.places[-1].fence)
        elif not self._child.terms.in_worktree:
            self._start = self._start or await self._snapshot()

    async def _snapshot(self) -> Snapshot:
        if self._worktree:
            return await _run(snapshot_of, self._worktree)
        assert self._in_place
        return await _run(self._in_place.snapshot, self._set_up.not_the_childs)

    async def feedback(self, agent: Agent) -> Prompt:
        """Run the check. Returns what the child must hear, if it is to try again."""
        run = CheckRun()
        tests: list[str] = []
        has_begun = False
        try:
            if self._set_up.visit:
                await self._set_up.visit.bring_home()
            snapshot = await self._snapshot()
            if self.result and snapshot.digest == self._digest:
                return ()
            self._digest = snapshot.digest
            tests = await _run(self._changed_tests, snapshot)
            self.output = run.output.data
            has_begun = True  # if the turn's own time ends it, it is reported as a time-out
            await self._execute(agent, snapshot, run)
        except Lost:  # the attempt ends with that
            has_begun = False
            return ()
        except (SidecarError, OSError) as error:
            has_begun = True
            run.fault = explained(error)
        finally:
            self.output = None
            if has_begun and not self._child.stopping:
                self._report(agent, run, tests)
        self._error = failure_words(self._check.command, run, self._context.config.children.check_timeout_s)
        may_edit = can_write(self._child.terms.policy, sandboxed=self._child.sandboxed)
        if self.result and self.result.runs <= self._check.retries and may_edit and can_be_retried(run):
            return _feedback(self._error, self.result.output, run.lacking if self._worktree else None)
        return ()

    def _report(self, agent: Agent, run: CheckRun, tests: list[str]) -> None:
        runs = self.result.runs + 1 if self.result else 1
        self.result = result_of(self._check.command, run).model_copy(update={"runs": runs, "changed_tests": tests})
        self.notes = masked(run.notes)
        event = ChildCheck(child_id=self._child.id, check=self.result)
        agent.publish([Decided(event=event), event])

    async def _execute(self, agent: Agent, snapshot: Snapshot, run: CheckRun) -> None:
        child = self._child
        context = self._context
        if self._set_up.visit:
            return run.take(await self._set_up.visit.check(self._check.command, is_users=self._check.is_users))
        fence = self._set_up.fence(None, agent.job.in_worktree)
        needs = LayoutSpec(fence, child.terms.policy, agent.job.sandbox, self._worktree)
        setup = context.config.children.worktree_setup or (self._worktree.meta.setup if self._worktree else None)
        spec = CheckSpec(
            self._check.command,
            child.id,
            context.config,
            context.manager,
            needs,
            agent.egress,
            setup,
            self._check.is_users,
            waiting=agent.latest_turn.clock.paused,
        )
        await run_check(spec, snapshot, run)
        if self._in_place:  # with no layer, what the check wrote is still there
            self._set_up.not_the_childs |= differing(snapshot.changes, (await self._snapshot()).changes)
            self._digest = (await self._snapshot()).digest

    def _changed_tests(self, snapshot: Snapshot) -> list[str]:
        return changed_tests_in(snapshot.since(self._start) if self._start else snapshot, self._check.command)

    async def verdict(self, outcome: AcpOutcome) -> AcpOutcome:
        """Once the child's processes have ended. What was not checked as it now stands has not passed."""
        result = self.result
        error = self._error
        with suppress(SidecarError, OSError):
            if result and result.status == "passed" and (await self._snapshot()).digest != self._digest:
                result, error = None, "Its files changed after the check had passed. Send it on, to have them checked."
        if outcome.status != "completed" or (result and result.status == "passed"):
            return outcome.model_copy(update={"check": result})
        failure = {"status": "error", "error": error, "error_class": "check", "stop_reason": "check"}
        return outcome.model_copy(update=failure | {"check": result})


def _feedback(error: str, output: str, lacking: list[str] | None) -> Prompt:
    words = f"{error} Mend the cause, not the tests, and then answer again. The end of its output follows, as data."
    if lacking is not None:
        words += " It ran on the project plus only your changes to files that git would track: no package that you "
        words += "installed without declaring it"
        words += f", and none of: {listed(folded(lacking))}." if lacking else "."
    return [note(words), Prompted.of("hint", framed("untrusted_tool_result", defused(output)))]
