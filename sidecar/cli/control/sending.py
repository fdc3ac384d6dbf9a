"""A message to a stored child: through the sidecar that has its session open, or else by opening that session here."""

import math
import os
import sys
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

import anyio

from sidecar.api.hosting import hosted_pool
from sidecar.base import folders
from sidecar.base.errors import ConfigError, Refused
from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.child.grant import FollowUp
from sidecar.cli.control.naming import label
from sidecar.cli.control.stop import PATIENCE_S, unreachable
from sidecar.cli.flags import configured
from sidecar.cli.process import complain
from sidecar.cli.run.reporters import print_result
from sidecar.cli.run.reporting import reporter_for
from sidecar.cli.signals import on_signal
from sidecar.config.loading import layered
from sidecar.config.models import Config
from sidecar.control.address import Gone, connected
from sidecar.events import LEAD, AcpOutcome
from sidecar.history import locks
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.pool.pool import ChildPool
from sidecar.wire.rpc import Failed

_HANDOVER_S = 15
"""For a session that is just opening or closing."""


@dataclass(frozen=True)
class Sending:
    session: SessionRow
    row: RecordRow
    message: FollowUp
    config_file: str | None
    output: str | None
    """The format in which its turn is shown. None shows nothing, and leaves signals to the caller."""

    async def outcome(self) -> AcpOutcome:
        state = folders.state_folder()
        deadline = time.monotonic() + _HANDOVER_S
        while time.monotonic() < deadline:
            outcome = await self._through_owner(state)
            if outcome is None and not locks.is_owned(state, self.session.id):
                outcome = await self._through_ledger()
            if outcome:
                return outcome
            await anyio.sleep(0.2)
        raise unreachable(self.session.id)

    async def _through_owner(self, state: Path) -> AcpOutcome | None:
        """None if nobody has taken the message."""
        row = self.row
        patience = anyio.CancelScope(deadline=anyio.current_time() + PATIENCE_S)

        async def on_taken(method: str, params: Json) -> None:
            patience.deadline = math.inf
            if self.output == "text":
                print(f"Sent to {label(row)}. Waiting for its answer; Ctrl-C leaves it running.", file=sys.stderr)

        reply: Json = {}
        try:
            with patience:
                async with connected(state, row.session_id, on_taken) as rpc:
                    reply = await rpc.request("send", child=row.child_id, message=asdict(self.message))
        except Gone:
            if patience.deadline == math.inf:
                raise
        except Failed as error:
            if error.exit_code == Refused.exit_code:
                raise Refused(str(error)) from None
            raise
        if patience.cancelled_caught:
            raise Refused(f"{unreachable(row.session_id)}. If it wakes, it may still take this message")
        if not reply:
            return None
        outcome = AcpOutcome.model_validate(reply["outcome"])
        if self.output:
            print_result(outcome, self.output, has_work=reply["hasWork"])
        return outcome

    async def _through_ledger(self) -> AcpOutcome | None:
        """None if another sidecar has just opened the session."""
        async with reopened(self.session, config_of(self.session, self.row, self.config_file)) as pool:
            if pool is None:
                return None
            pool.context.takes_questions = not os.environ.get("CI")
            if self.output is None:
                return await self._turn(pool)
            with reporter_for(self.output, pool) as reporter, on_signal(pool.cancel):
                outcome = await self._turn(pool)
            reporter.conclude([outcome])
            return outcome

    async def _turn(self, pool: ChildPool) -> AcpOutcome:
        child = await pool.send(LEAD, self.row.child_id, self.message, by_user=True)
        if pool.is_cancelled:
            child.stop()
        await pool.until_idle()
        assert child.outcome
        if self.session.kind in ("run", "api"):  # else its lead is still to hear of it
            pool.mailbox(LEAD).drop(child)
        await pool.ledger.flush()
        return child.outcome


@asynccontextmanager
async def reopened(session: SessionRow, config: Config) -> AsyncIterator[ChildPool | None]:
    """None if another sidecar has it open."""
    state = folders.state_folder()
    hosting = hosted_pool(config, session.kind, Path(session.cwd), state, tell=complain, take_up=lambda _: [session.id])
    async with hosting as pool:
        if pool.context.session.id != session.id:
            yield None
            return
        pool.context.session.updated = time.time()
        yield pool


def config_of(session: SessionRow, row: RecordRow, file: str | None) -> Config:
    """As it is now for the child's folder, under the flags that its run had."""
    if not os.path.isdir(session.cwd):
        raise ConfigError(f"this child worked in {session.cwd}, which is gone; move it back, or use `run --from`")
    stored = as_text(session.settings.get("config"))
    flags = as_object(session.settings.get("flags"))
    if stored and not file and not os.path.isfile(stored):
        raise ConfigError(f"this child was started with the config {stored}, which is gone; name one with --config")
    config = configured(file or stored or None, folder=session.cwd, circuit=as_text(flags.get("circuit")))
    policies = {name: {"sandbox": flags["sandbox"]} for name in config.policies if flags.get("sandbox")}
    depth = max(row.child_id.count("."), flags.get("max_depth") or config.children.max_depth)
    layer = {"engines": as_object(flags.get("agents")), "children": {"max_depth": depth}, "policies": policies}
    config = layered(config, layer, "the flags of its run")
    if row.engine not in config.engines and not row.terms.get("plan"):
        raise ConfigError(
            f"the engine {row.engine} of this child is not in the config, and its command was not stored: it came from "
            f"a program, an older version, or a command line with a key in it. Add engines.{row.engine} to your config"
        )
    return config
