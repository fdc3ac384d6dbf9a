"""All that a child needs before it is prompted: its diff, its worktree, its environment and its agent."""

from __future__ import annotations

import re
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from sidecar.agents.runner import note
from sidecar.agents.spec import AgentSpec
from sidecar.base.redact import masked
from sidecar.base.text import defused, listed, one_line
from sidecar.brief.servers import reaching, servers_named
from sidecar.child.child import Child, is_below, parent_of
from sidecar.child.context import ChildContext
from sidecar.child.grant import Unsent
from sidecar.environments.protocol import Environment, EnvironmentSpec
from sidecar.events import LEAD, ChildWaiting
from sidecar.history.entries import Prompted
from sidecar.permissions.policy import Policy, can_call, can_write, with_access
from sidecar.workspaces.blobs import File
from sidecar.workspaces.layout.fences import with_hidden
from sidecar.workspaces.metadata import Metadata
from sidecar.workspaces.snapshot import shown_from
from sidecar.workspaces.worktree import Worktree

if TYPE_CHECKING:
    from sidecar.workspaces.operations import WorktreeOperations
    from sidecar.workspaces.workspace import Workspace

_run = anyio.to_thread.run_sync


async def operations_of(child: Child, context: ChildContext) -> WorktreeOperations:
    """Raises Refused unless it has a worktree of its own."""
    from sidecar.workspaces.operations import WorktreeOperations

    here = context.session.roots[0]
    worktree = await _run(context.manager.of_record, child.record.row, here)
    return WorktreeOperations(
        context.manager, worktree, context.fence, here, context.session.tell, context.machines.fetch
    )


def policy_of(child: Child, context: ChildContext) -> Policy:
    policy = with_access(child.grant.policy, context.config.children.access)
    if child.grant.needs_sandbox:
        return policy.model_copy(update={"sandbox": "required"})
    return policy


def environment_of(
    child: Child, context: ChildContext, worktree: Worktree | None, *, in_worktree: bool
) -> EnvironmentSpec:
    """With no engine. A worktree stands for the working folder alone, so the session's other folders are only read."""
    own = context.session.roots
    roots = tuple(dict.fromkeys([*(own[:1] if in_worktree else own), *map(Path, child.grant.added)]))
    engine = context.config.engines.get(child.engine)
    return EnvironmentSpec(
        child.id,
        policy_of(child, context),
        roots,
        readable=own[1:],
        worktree=worktree,
        requires_sandbox=(engine is None or engine.needs_sandbox) and not child.progress.unconfined,
        on_waiting=lambda reason: context.emit(ChildWaiting(child_id=child.id, reason=reason)),
    )


def _first_paragraph(task: str) -> str:
    return re.split(r"\n\s*(?:\n|[-*#]|\d+\.)", task[:4000].strip(), maxsplit=1)[0]


class Preparation:
    """For one turn."""

    def __init__(self, child: Child, context: ChildContext) -> None:
        self._child = child
        self._context = context
        self.background: list[Prompted] = []
        """What goes before its first task."""
        self.news: list[Prompted] = []
        """What has become of its files since its last turn."""
        self.notes = list(context.config.notes)
        self.environments: list[Environment] = []
        """One for each leg."""
        self.workspace: Workspace | None = None
        """None for a child that has no check and may not edit."""

    async def prepare(self) -> None:
        child = self._child
        if child.progress.update is not None and child.record.row.worktree:
            await self._update(child.progress.update)
        child.progress.update = None
        if child.progress.unsent:
            await self._prepare_first_turn(child.progress.unsent)

    async def _update(self, onto: str) -> None:
        child = self._child
        context = self._context
        await context.warm.end(lambda other: other == child.id or is_below(other, child.id))
        worktree = (await operations_of(child, context)).worktree
        await _run(worktree.find_project, context.session.roots[0])
        spec = environment_of(child, context, worktree, in_worktree=True)
        machine = context.machines.named(child.grant.on)
        await machine.update_worktree(spec, sets_up=parent_of(child.id) == LEAD, onto=onto or None)
        words = (
            "Your copy has been moved onto the project's present files, which others have changed. Your work is merged "
            "into them, uncommitted; commits that you made are kept elsewhere. Read a file again before you edit it."
        )
        if conflicts := listed(shown_from(worktree.meta.prefix, worktree.meta.conflicts), 50):
            words += (
                f"\nThese files conflict: {defused(conflicts)}. Resolve each, so that it does what both sides meant, "
                "and remove the marks. One with no marks has your version, where the other side changed or deleted it."
            )
            self.notes.append(f"It was given conflicts to resolve in {conflicts}.")
        self.news.append(note(words))

    async def _prepare_first_turn(self, unsent: Unsent) -> None:
        child = self._child
        if unsent.history:
            self.background.append(Prompted.of("seed", unsent.history))
        if unsent.content:
            self.background.append(Prompted(origin="seed", blocks=unsent.content))
        needs_worktree = child.grant.in_worktree and not child.record.row.worktree
        if not (unsent.diff or needs_worktree):
            return
        around = await self._context.worktree_around(parent_of(child.id))
        if unsent.diff:
            await self._attach_diffs(unsent, around)
        if needs_worktree:
            await self._create_worktree(unsent, around)

    async def _attach_diffs(self, unsent: Unsent, around: Worktree | None) -> None:
        from sidecar.workspaces.attachment import attached_diff

        context = self._context
        roots = environment_of(self._child, context, None, in_worktree=True).roots
        source = await _run(with_hidden, context.fence(roots), policy_of(self._child, context))
        for ref in unsent.diff:
            name = unsent.attempts.get(ref) if unsent.attempts else self._child.grant.reviews
            attempt = context.manager.named(name) if name else None
            patch, notes = await _run(attached_diff, source, ref, around, attempt)
            self.notes += notes
            self.background.append(Prompted.of("seed", patch))

    async def _create_worktree(self, unsent: Unsent, around: Worktree | None) -> None:
        child = self._child
        context = self._context
        row = child.record.row
        meta = Metadata(
            session_id=row.session_id,
            child_id=child.id,
            record_ids=[row.id],
            task=one_line(masked(_first_paragraph(child.task)), 300),
            protected=list(unsent.protect),
            is_plan=child.grant.plan is not None,
        )
        worktree = await context.machines.named(child.grant.on).create_worktree(
            meta,
            environment_of(child, context, None, in_worktree=True),
            # A set-up may reach any public host, which a parent that is a child must not gain by writing what it runs.
            sets_up=parent_of(child.id) == LEAD,
            parent=around,
            start=context.manager.named(unsent.source) if unsent.source else None,
        )
        row.worktree = worktree.stored()
        if unsent.source and not unsent.diff:
            self.news.append(note("The uncommitted changes that you find are an earlier agent's. Go on from them."))
        elif around:
            self.news.append(note("The uncommitted changes that you find are those of agents before you. Keep them."))
        child.save()
        if unsent.files:
            files = {name: File(0o100644, worktree.store.add(text.encode())) for name, text in unsent.files.items()}
            async with context.manager.files_of(worktree) as root:
                await _run(worktree.store.write, files, root)

    async def agent_spec(self, stack: AsyncExitStack, on_excess: Callable[[str], None]) -> AgentSpec:
        """For its present engine. What that needs lasts until `stack` is closed."""
        child = self._child
        context = self._context
        config = context.config
        brief = child.grant.brief
        engine = config.engine(child.engine)
        worktree = await context.worktree_around(child.id)
        wanted = environment_of(child, context, worktree, in_worktree=bool(worktree))
        opening = context.machines.named(child.grant.on).open_environment(
            replace(wanted, engine=engine, on_excess=on_excess)
        )
        environment = await stack.enter_async_context(opening)
        self.environments.append(environment)
        tools = None
        if environment.reaches_tools and child.depth < config.children.max_depth:
            tools = await stack.enter_async_context(context.tools_for(child.id, engine))
        policy = policy_of(child, context)
        servers = servers_named(brief.servers, config, context.session.editor_servers)
        return AgentSpec(
            child_id=child.id,
            engine=engine,
            config=config,
            policy=reaching(policy, servers),
            environment=environment,
            tools=tools,
            model=child.progress.model,
            session_params={"mcpServers": servers},
            state_folder=context.manager.engine_states(context.session.session.id) / child.id,
            system_prompt=brief.prompt,
            effort=brief.effort,
            wishes=brief.wishes,
        )

    async def begin(self, environment: Environment) -> None:
        """Before the agent in this environment is prompted."""
        child = self._child
        if environment not in self.environments:
            self.environments.append(environment)
        for name in child.grant.brief.servers:
            if not can_call(child.grant.policy, name, sandboxed=environment.sandboxed):
                self.notes.append(f'Its policy allows no tool of {name}. Add "tools": ["{name}/*"] to that policy.')
        if self.workspace is None:
            self.workspace = await self._workspace(environment)

    async def _workspace(self, environment: Environment) -> Workspace | None:
        grant = self._child.grant
        may_edit = can_write(grant.policy, sandboxed=environment.sandboxed)
        if not (grant.check or may_edit):
            return None
        from sidecar.workspaces.in_place import InPlace
        from sidecar.workspaces.workspace import OwnWorktree, SharedWorktree

        worktree = await self._context.worktree_around(self._child.id)
        if worktree is None:
            # A baseline is shared by the files that it ran on, so for a check they are read afresh.
            return await _run(InPlace, environment.fence, None if grant.check else environment.stamps_before)
        if grant.in_worktree:
            return OwnWorktree(worktree)
        return await _run(SharedWorktree, worktree)
