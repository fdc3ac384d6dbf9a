"""The children of one request: starting them and, if they are checked attempts, ranking them and applying the best."""

import asyncio
from collections.abc import Sequence

import anyio

from sidecar.base import log
from sidecar.base.errors import SidecarError
from sidecar.base.tasks import task_group
from sidecar.brief.request import DelegateRequest
from sidecar.checks.ranking import qualifies, ranked
from sidecar.child.prepare import operations_of
from sidecar.child.state import State
from sidecar.child.supervisor import ChildSupervisor
from sidecar.events import ChildrenRanked, Ranking
from sidecar.history.seed import Seed
from sidecar.pool import worktrees
from sidecar.pool.pool import ChildPool


class FanOut:
    def __init__(self, pool: ChildPool, caller: str, request: DelegateRequest, by_user: bool) -> None:
        self._pool, self._caller, self._request, self._by_user = pool, caller, request, by_user
        self.started: list[ChildSupervisor | SidecarError] = []
        """For each attempt, its child or what kept it from starting."""
        self.is_ranked = self._waits = False
        self.best: ChildSupervisor | None = None
        """Once they are ranked. Its outcome has the ranking, and is the one result for their caller."""
        self._done = asyncio.Event()

    @classmethod
    async def start(
        cls,
        pool: ChildPool,
        caller: str,
        attempts: Sequence[DelegateRequest],
        *,
        by_user: bool = False,
        seed: Seed | None = None,
        ask_s: float | None = None,
    ) -> "FanOut":
        """`attempts` differ only in engine and model. Raises what concerns them all, such as a refusal."""
        self, several = cls(pool, caller, attempts[0], by_user), len(attempts) > 1
        grant = await pool.admit(caller, attempts, by_user=by_user, seed=seed, ask_s=ask_s)
        self._waits = attempts[0].queue and pool.is_full()
        for attempt in attempts:
            try:
                self.started.append(pool.start(caller, attempt, grant, queue=several or self._waits))
            except SidecarError as error:
                self.started.append(error)
        if not several and isinstance(self.started[0], SidecarError):
            raise self.started[0]
        self.is_ranked = bool(grant.terms.check and grant.terms.in_worktree and (several or attempts[0].apply))
        if self.is_ranked:
            pool.inbox.hold(self.children)
            pool.tasks.start_soon(self._judge)
        return self

    @property
    def children(self) -> list[ChildSupervisor]:
        return [each for each in self.started if isinstance(each, ChildSupervisor) and each.state is not State.DROPPED]

    @property
    def errors(self) -> list[SidecarError]:
        return [each for each in self.started if isinstance(each, SidecarError)]

    async def launched(self, ask_s: float | None = None, handshake_s: float | None = None) -> None:
        """As a child's own, but one that cannot start does not hold up the others."""

        async def launch(place: int, child: ChildSupervisor) -> None:
            try:
                await child.launched(ask_s, 0 if self._waits else handshake_s)
            except SidecarError as error:
                self.started[place] = error

        async with task_group() as tasks:
            for place, each in enumerate(self.started):
                if isinstance(each, ChildSupervisor):
                    tasks.start_soon(launch, place, each)

    def abandon(self) -> None:
        """Nobody waits for them any more, so none is applied."""
        self._request = self._request.model_copy(update={"apply": False})

    async def ended(self) -> None:
        if self.is_ranked:
            await self._done.wait()
        for child in () if self.is_ranked else self.children:
            await child.ended()

    async def _judge(self) -> None:
        held = self.children
        try:
            while running := [child for child in self.children if child.running]:
                if self._request.first and any(child.outcome and qualifies(child.outcome) for child in self.children):
                    await self._pool.stop(running)
                else:
                    await self._pool.changed()
            with anyio.CancelScope(shield=True):
                await self._rank()
        except Exception:  # their results then come one by one
            log.survived("the attempts could not be ranked")
        finally:
            self._pool.inbox.release(held, self.best)
            self._done.set()
            self._pool.notify()

    async def _rank(self) -> None:
        ended = {child.id: (child, child.outcome) for child in self.children if child.outcome}
        attempts = ranked([(outcome, child.terms.model, await self._lines(child)) for child, outcome in ended.values()])
        if not attempts:
            return
        best, outcome = ended[attempts[0].child_id]
        applied, notes = None, [f"An attempt could not start: {error}" for error in self.errors]
        held_back: list[str] = []
        if self._request.apply and not (qualifies(outcome) and outcome.changed_files):
            notes.append(f"Nothing was applied: no attempt qualified. The best {attempts[0].reason}.")
        elif self._request.apply and (self._pool.cancel_pending or best.outcome is not outcome):
            notes.append(f"Nothing was applied, since the work was interrupted. The best attempt is {best.id}.")
        elif self._request.apply:
            from sidecar.workspaces.apply.transaction import HeldBack

            ask_s = None if self._by_user else self._pool.services.config.limits.ask_s
            try:
                landed = await worktrees.apply(self._pool, self._caller, best.id, ask_timeout_s=ask_s, is_typed=False)
                applied, notes = best.id, [*notes, *landed.notes]
            except HeldBack as error:
                held_back = error.names
                notes.append(f"The best attempt, {best.id}, was held back: {error}.")
            except SidecarError as error:
                notes.append(f"The best attempt, {best.id}, could not be applied: {error}")
        ranking = Ranking(
            order=[each.child_id for each in attempts],
            attempts=attempts,
            applied=applied,
            held_back=held_back,
            notes=notes,
        )
        if best.outcome is outcome:
            self.best = best
            best.rank(ranking)
        self._pool.emit(ChildrenRanked(child_id=self._caller, **vars(ranking)))

    async def _lines(self, child: ChildSupervisor) -> int:
        try:
            return await (await operations_of(child, self._pool.for_children)).changed_lines()
        except SidecarError:  # it has no worktree, or none that can be read
            return 0
