"""All that a child needs before it is prompted: its diff, its workspace, its agent and its first words."""

from __future__ import annotations

from contextlib import AsyncExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from sidecar.agents.agent import Agent
from sidecar.agents.connection.confinement import require_sandbox, sandbox_under
from sidecar.agents.runner import Prompt, note
from sidecar.agents.spec import AgentSpec
from sidecar.base.errors import Refused
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.brief.attachments import block_has_text, fitted
from sidecar.brief.servers import reaching, servers_named
from sidecar.child.child import Child, parent_of
from sidecar.child.context import ChildContext
from sidecar.config.engine import AcpEngineSpec
from sidecar.events import LEAD, ChildWaiting
from sidecar.history.entries import Prompted
from sidecar.history.seed import seed_from
from sidecar.history.transcript import after_prefix
from sidecar.permissions.fence import Fence
from sidecar.permissions.policy import can_call, with_access
from sidecar.sandbox import Backend
from sidecar.workspaces.layout.fences import with_hidden
from sidecar.workspaces.layout.layout import Layout, LayoutSpec, laid_out
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.worktree import Worktree

if TYPE_CHECKING:
    from sidecar.environments.visit import Visit
    from sidecar.workspaces.operations import WorktreeOperations

_run = anyio.to_thread.run_sync


async def operations_of(child: Child, context: ChildContext) -> WorktreeOperations:
    """Raises Refused unless it has a worktree of its own."""
    from sidecar.workspaces.operations import WorktreeOperations

    here = context.session.roots[0]
    worktree = await _run(context.manager.of_record, child.record.row, here)
    return WorktreeOperations(context.manager, worktree, partial(context.fence, None), here, context.session.tell)


def named_worktree(name: str, context: ChildContext) -> Worktree:
    if worktree := Worktree.at(context.manager.folder / name):
        return worktree
    raise Refused(f"the attempt {name[:8]} has been discarded")


class SetUp:
    """For one turn."""

    def __init__(self, child: Child, context: ChildContext) -> None:
        self._child = child
        self._context = context
        self._policy = with_access(child.terms.policy, context.config.children.access)
        if child.terms.needs_sandbox:
            self._policy = self._policy.model_copy(update={"sandbox": "required"})
        self._background: list[Prompted] = []
        self.notes = list(context.config.notes)
        self.not_the_childs: set[str] = set()
        """The project's files that its check has changed."""
        self.places: list[Layout] = []
        """One for each attempt."""
        self.visit: Visit | None = None
        """The latest attempt's, if that is on a far side."""

    def _roots(self, in_worktree: bool) -> tuple[Path, ...]:
        """A worktree stands for the working folder alone, so the session's other folders are not its to change."""
        own = self._context.session.roots
        return tuple(dict.fromkeys([*(own[:1] if in_worktree else own), *map(Path, self._child.terms.added)]))

    def fence(self, spec: AcpEngineSpec | None, in_worktree: bool) -> Fence:
        return replace(self._context.fence(spec, self._roots(in_worktree)), readable=self._context.session.roots[1:])

    async def prepare(self) -> None:
        """For a child that has never been prompted."""
        child, context, row, unsent = self._child, self._context, self._child.record.row, self._child.terms.unsent
        assert unsent
        self._background = [Prompted.of("seed", unsent.history)] if unsent.history else []
        self._background += [Prompted(origin="seed", blocks=unsent.content)] if unsent.content else []
        needs_worktree = child.terms.in_worktree and not row.worktree
        if not (unsent.diff or needs_worktree):
            return
        source = await _run(with_hidden, context.fence(None, self._roots(True)), self._policy)
        around = await context.worktree_around(parent_of(child.id))
        for ref in unsent.diff:
            from sidecar.workspaces.attachment import attached_diff

            name = unsent.attempts.get(ref) if unsent.attempts else child.terms.reviews
            attempt = named_worktree(name, context) if name else None
            patch, notes = await _run(attached_diff, source, ref, around, attempt)
            self.notes += notes
            self._background.append(Prompted.of("seed", patch))
        if needs_worktree:
            meta = Metadata("copy", "", "", [], row.session_id, child.id, [row.id], one_line(masked(child.task), 200))
            meta.far = bool(child.terms.on)
            meta.passed = list(self._policy.env)
            sandbox = None if meta.far else (await self._sandbox(context.config.engine(child.engine)))[0]
            set_up = None
            # It may reach any public host, which a parent that is a child must not gain by writing what it runs.
            if (command := context.config.children.worktree_setup) and parent_of(child.id) == LEAD and not meta.far:
                from sidecar.checks.set_up import SetUpSpec

                meta.setup = command
                needs = LayoutSpec(self.fence(None, True), self._policy, sandbox)
                set_up = SetUpSpec(command, child.id, context.config, context.manager, needs).on_users_files
            meta.protected, start = (
                list(unsent.protect),
                named_worktree(unsent.source, context) if unsent.source else None,
            )
            row.worktree = (await context.manager.create(meta, source, sandbox, set_up, around, start)).stored()
            child.save()

    async def job(self, stack: AsyncExitStack) -> AgentSpec:
        """For its present engine. What that needs lasts until `stack` is closed."""
        child, context = self._child, self._context
        spec, worktree = context.config.engine(child.engine), await context.worktree_around(child.id)
        if child.terms.on and worktree:
            return await self._far_job(child.terms.on, spec, worktree, stack)
        sandbox, remark = await self._sandbox(spec)
        needs = LayoutSpec(self.fence(spec, bool(worktree)), self._policy, sandbox, worktree)
        self.places.append(place := await stack.enter_async_context(laid_out(context.manager, needs)))
        place.notes += [remark] if remark else []
        tools = None
        if child.id.count(".") < context.config.children.max_depth:
            tools = await stack.enter_async_context(context.tools_for(child.id, spec))
        facts = (place.fence, self._policy, sandbox, tools, child.terms.model, bool(worktree))
        state = context.manager.engine_states(context.session.session.id) / child.id
        return self._briefed(AgentSpec(child.id, spec, context.config, *facts, state_folder=state))

    async def _sandbox(self, spec: AcpEngineSpec) -> tuple[Backend | None, str | None]:
        if spec.needs_sandbox and not self._child.terms.unconfined:
            await require_sandbox(self._policy)
        return await sandbox_under(self._policy)

    def _briefed(self, job: AgentSpec) -> AgentSpec:
        brief = self._child.terms.brief
        servers = servers_named(brief.servers, job.config, self._context.session.editor_servers)
        for name in brief.servers:
            if not can_call(self._policy, name, sandboxed=bool(job.sandbox)):
                fix = f'Add "tools": ["{name}/*"] to that policy.'
                self.places[-1].notes.append(f"Its policy allows no tool of {name}. {fix}")
        policy, params = reaching(self._policy, servers), {"mcpServers": servers}
        return replace(job, policy=policy, session_params=params, effort=brief.effort, wishes=brief.wishes)

    async def _far_job(self, name: str, spec: AcpEngineSpec, worktree: Worktree, stack: AsyncExitStack) -> AgentSpec:
        from sidecar.environments.far import reached
        from sidecar.environments.visit import terms_for, visiting

        child, context, config, self.visit = self._child, self._context, self._context.config, None

        def waits(reason: str) -> None:
            context.emit(ChildWaiting(child_id=child.id, reason=reason))

        worker = reached(name, config.environment(name), context.reaching, config.limits.handshake_s, waits)
        far = await stack.enter_async_context(worker)
        terms = terms_for(child.id, spec, self._policy, child.terms.model, config)
        fence = replace(context.fence(spec, context.session.roots), hidden_patterns=self._policy.hidden)
        visit = self.visit = await stack.enter_async_context(visiting(far, worktree, terms, fence))
        self.places.append(visit.place)
        facts = (visit.place.fence, self._policy, visit.sandbox, None, child.terms.model, True, far)
        return self._briefed(AgentSpec(child.id, spec, config, *facts))

    async def prompt(self, agent: Agent, *, taking_over: bool) -> Prompt:
        """An agent that does not hold the child's history is given it, with the task last."""
        child, task = self._child, Prompted.of("user", self._child.task)
        history = [] if child.terms.unsent or agent.holds_history else await child.record.history()
        briefing = [note(words)] if (words := self.places[-1].briefing) and not agent.holds_history else []
        if (check := child.terms.check) and not agent.holds_history:
            briefing.append(note(f"When you have answered, your work is checked by running: {check.command}"))
        briefing += child.terms.brief.words(reloaded=agent.holds_history)
        results = await self._context.deliveries(child.id)
        if not history:
            return fitted([*self._background, *briefing, *results, task], agent)
        seed = seed_from(child.record.row, history)
        parts = [Prompted.of("hint", seed.text)] if seed else []
        told = [task.repeated() if each.text == masked(task.text) else each for each in after_prefix(history)]
        if taking_over:
            parts.append(note("Another agent began this task and could not finish. Its changes to files still stand."))
            told = told if task.repeated() in told else [task.repeated(), *told]
        else:
            told.append(task)
        # The history has only the text of what was attached.
        media = [block for each in self._background for block in each.blocks if not block_has_text(block)]
        parts += [Prompted(origin="hint", blocks=media)] if media else []
        if len(self.places) == 1:
            agent.remark(f"{child.engine} could not reload its session, so it was given the history as background.")
        return fitted([*parts, *briefing, *results, *told], agent)
