"""The checks of one turn of a child: its baseline, a verdict each time that it answers, and its retries."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.agent import Agent
from sidecar.agents.runner import Prompt
from sidecar.base.errors import SidecarError, explained
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.checks import feedback
from sidecar.checks.baselines import Baselines, baseline_key, outside_cause
from sidecar.checks.check import Check
from sidecar.checks.examination import Examination
from sidecar.checks.runner import CheckRunner
from sidecar.checks.verdict import Verdict
from sidecar.environments.command import Command, CommandResult
from sidecar.environments.errors import Lost
from sidecar.events import AcpOutcome, CheckResult, ChildCheck
from sidecar.history.entries import Decided, Prompted
from sidecar.permissions.policy import Policy, can_write
from sidecar.progress.rules.rule import Streak
from sidecar.progress.settings import CircuitSettings
from sidecar.workspaces.workspace import Workspace

_run = anyio.to_thread.run_sync
_BASELINE_WAIT_S = 3
"""An agent's task is held back for so long, to tell it which tests fail. Else it hears of them as it works."""


@dataclass(frozen=True)
class CheckerContext:
    baselines: Baselines
    job: str
    """A baseline that has failed serves all who have the same."""
    machine: str | None
    policy: Policy
    is_attempt: bool
    """It works in a worktree of its own."""
    logs: Path | None
    """The folder for the whole output of each run."""
    tell: Callable[[str], object]
    is_stopping: Callable[[], bool]


class Checker:
    _workspace: Workspace

    def __init__(self, check: Check, context: CheckerContext) -> None:
        self._check = check
        self._context = context
        self._baseline: CommandResult | None = None
        self._has_baseline = asyncio.Event()
        self._waits_until = 0.0
        self._is_briefed = False
        self._error = ""
        self._failing = Streak()
        self.digest = ""
        """The digest of the snapshot that the result counts for."""
        self.result: CheckResult | None = None
        self.examination: Examination | None = None
        self.notes: list[str] = []
        """The notes of the latest run."""
        self.output: bytearray | None = None
        """The end of the check's output, while it runs."""

    def begin(self, agent: Agent, workspace: Workspace, tasks: TaskGroup) -> None:
        """For each leg. `tasks` runs the baseline, and ends with the leg."""
        self._workspace = workspace
        self._is_briefed = False
        self._waits_until = anyio.current_time() + _BASELINE_WAIT_S
        if not can_write(self._context.policy, sandboxed=agent.spec.sandboxed):
            self._has_baseline.set()
        if not self._has_baseline.is_set():
            tasks.start_soon(self._take_baseline, agent)

    async def briefing(self, agent: Agent) -> list[Prompted]:
        """What an agent is told before its task. On the user's own files, the baseline must end before it begins."""
        with anyio.CancelScope(deadline=self._waits_until if self._workspace.has_own_files else float("inf")):
            await self._has_baseline.wait()
        self._is_briefed = True
        if agent.holds_history:
            return []
        words = [feedback.introduction(self._check, is_attempt=self._context.is_attempt)]
        return words + feedback.of_baseline(self._check, self._baseline) if self._baseline else words

    async def _take_baseline(self, agent: Agent) -> None:
        context = self._context
        command = Command(self._check.command, self._check.is_users)
        runner = CheckRunner(agent.spec.environment, command, replace(agent.egress, connections=None))
        is_new = False
        try:
            start = await _run(self._workspace.start)
            key = baseline_key(start, command.line, context.machine, context.policy, agent.spec.config)
            self._baseline, is_new = await context.baselines.of(key, context.job, lambda: runner.run(start))
            await _run(self._workspace.after_check, start)
        except Lost:  # the leg ends with that
            pass
        except (SidecarError, OSError) as error:
            self._baseline = CommandResult(fault=explained(error))
        self._has_baseline.set()
        if self._baseline and is_new and (cause := outside_cause(self._baseline)):
            name = one_line(masked(command.line), 200)
            context.tell(
                f"The check `{name}` fails on the untouched files, for a cause outside the code: {masked(cause)}"
            )
        if self._baseline and self._is_briefed and not agent.holds_history:
            parts = feedback.of_baseline(self._check, self._baseline)
            if parts:
                await agent.steer(Prompted(origin="hint", blocks=[block for part in parts for block in part.blocks]))

    async def _known_baseline(self) -> CommandResult | None:
        await self._has_baseline.wait()
        return self._baseline

    async def feedback(self, agent: Agent) -> Prompt:
        """Run the check. Returns what the child must hear, if it is to try again."""
        environment = agent.spec.environment
        runs = self.result.runs + 1 if self.result else 1
        log = self._context.logs and self._context.logs / f"{agent.record.row.id}-{agent.record.seq}.log"
        command = Command(self._check.command, self._check.is_users, agent.latest_turn.clock.paused, log=log)
        verdict = Verdict(command.line)
        has_begun = False
        try:
            await environment.sync()
            snapshot = await _run(self._workspace.snapshot)
            if self.result and snapshot.digest == self.digest:
                return ()
            self.digest = snapshot.digest
            self.output = verdict.run.output.data
            has_begun = True  # if the turn's own time ends it, it is reported as a time-out
            if log:
                log.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            runner = CheckRunner(environment, command, agent.egress)
            own = self._workspace.own_part(snapshot)
            self.examination = Examination(runner, snapshot, own, verdict, no_worse=self._check.no_worse)
            await self.examination.carry_out(self._known_baseline)
            self.digest = (await _run(self._workspace.after_check, snapshot)).digest
        except Lost:  # the leg ends with that
            has_begun = False
            return ()
        except (SidecarError, OSError) as error:
            has_begun = True
            verdict.run.fault = explained(error)
        finally:
            self.output = None
            if has_begun and not self._context.is_stopping():
                verdict.log = str(log) if log and log.exists() else None
                self._report(agent, verdict, runs)
        self._error = verdict.failure_words(agent.spec.config.children.check_timeout_s)
        may_edit = can_write(self._context.policy, sandboxed=environment.sandboxed)
        if self.result and runs <= self._check.retries and may_edit and verdict.can_be_retried:
            return self._retry(verdict, agent.spec.config.circuit)
        return ()

    def _retry(self, verdict: Verdict, circuit: CircuitSettings) -> Prompt:
        """Nothing, once enough retries in a row have left the same tests failing."""
        failing = frozenset(verdict.run.report.with_status("failed") if verdict.run.report else ())
        fruitless = self._failing.add(failing) - 1
        if not (failing and fruitless) or circuit.profile == "off":
            return feedback.of_failure(self._error, verdict)
        if fruitless < circuit.same_failures:
            return feedback.of_failure(f"{self._error} {feedback.SAME_FAILURES}", verdict)
        self._error += " Its retries were ended early, as they left the same tests failing (circuit.same_failures)."
        return ()

    async def check_unanswered(self, agent: Agent) -> None:
        """Run the check for a child that was stopped, if it has changed anything. It is told nothing."""
        with suppress(SidecarError, OSError):
            await agent.spec.environment.sync()
            if not self._workspace.own_part(await _run(self._workspace.snapshot)).changes:
                return
        await self.feedback(agent)

    def _report(self, agent: Agent, verdict: Verdict, runs: int) -> None:
        self.result = verdict.result(runs)
        self.notes = verdict.all_notes
        event = ChildCheck(child_id=agent.spec.child_id, check=self.result)
        agent.publish([Decided(event=event), event])

    async def verdict(self, outcome: AcpOutcome) -> AcpOutcome:
        """Once the child's processes have ended. What was not checked as it now stands has not passed."""
        result = self.result
        error = self._error
        with suppress(SidecarError, OSError):
            if result and result.status == "passed" and (await _run(self._workspace.snapshot)).digest != self.digest:
                result = None
                error = "Its files changed after the check had passed. Send it on, to have them checked."
        if outcome.status != "completed" or (result and result.status == "passed"):
            return outcome.model_copy(update={"check": result})
        failure = {"status": "error", "error": error, "error_class": "check", "stop_reason": "check"}
        return outcome.model_copy(update=failure | {"check": result})
