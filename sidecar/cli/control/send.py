"""`send`: through the sidecar that has the child's session open, or else by opening that session here."""

import math
import os
import sys
import time
from pathlib import Path

import anyio

from sidecar.api.hosting import hosted_pool
from sidecar.base import folders
from sidecar.base.errors import ConfigError, Refused, SidecarError
from sidecar.base.jsonio import Json, as_object, as_text
from sidecar.cli.control.naming import label, named, require_user
from sidecar.cli.control.stop import PATIENCE_S, unreachable
from sidecar.cli.flags import configured
from sidecar.cli.process import complain, started_up
from sidecar.cli.run.command import exit_code, reporter_for, typed_text
from sidecar.cli.run.reporters import print_result
from sidecar.cli.signals import on_signal
from sidecar.config.loading import layered, shipped_config
from sidecar.config.models import Config
from sidecar.control.address import Gone, connected
from sidecar.events import LEAD, AcpOutcome
from sidecar.history import locks
from sidecar.history.rows import RecordRow, SessionRow
from sidecar.wire.rpc import Failed

_HANDOVER_S = 15
"""For a session that is just opening or closing."""


def send_command(prefix: str, words: tuple[str, ...], file: str | None, output: str, config: str | None) -> int:
    require_user("send")
    found = named(prefix)
    row = found.one()
    text = typed_text(words, file, shipped_config(), "message", "TEXT")
    started_up()
    return anyio.run(_send, found.session, row, text, output, config)


async def _send(session: SessionRow, row: RecordRow, text: str, output: str, file: str | None) -> int:
    state = folders.state_folder()
    deadline = time.monotonic() + _HANDOVER_S
    while time.monotonic() < deadline:
        code = await _through_owner(state, row, text, output)
        if code is None and not locks.is_owned(state, session.id):
            code = await _through_ledger(state, session, row, text, output, file)
        if code is not None:
            return code
        await anyio.sleep(0.2)
    raise unreachable(session.id)


async def _through_owner(state: Path, row: RecordRow, text: str, output: str) -> int | None:
    """None if nobody has taken the message."""
    patience = anyio.CancelScope(deadline=anyio.current_time() + PATIENCE_S)

    async def on_taken(method: str, params: Json) -> None:
        patience.deadline = math.inf
        if output == "text":
            print(f"Sent to {label(row)}. Waiting for its answer; Ctrl-C leaves it running.", file=sys.stderr)

    reply: Json = {}
    try:
        with patience:
            async with connected(state, row.session_id, on_taken) as rpc:
                reply = await rpc.request("send", child=row.child_id, text=text)
    except Gone:
        if patience.deadline == math.inf:
            raise
    except Failed as error:
        complain(error)
        return 2 if error.exit_code == 1 else error.exit_code  # a refusal, as for `run`
    if patience.cancelled_caught:
        raise Refused(f"{unreachable(row.session_id)}. If it wakes, it may still take this message")
    if not reply:
        return None
    outcome = AcpOutcome.model_validate(reply["outcome"])
    print_result(outcome, output, has_work=reply["hasWork"])
    return exit_code(outcome)


async def _through_ledger(
    state: Path, session: SessionRow, row: RecordRow, text: str, output: str, file: str | None
) -> int | None:
    """None if another sidecar has just opened the session."""
    if not os.path.isdir(session.cwd):
        raise ConfigError(f"this child worked in {session.cwd}, which is gone; move it back, or use `run --from`")
    config = _config(session, row, file)
    cwd = Path(session.cwd)
    result: AcpOutcome | SidecarError
    async with hosted_pool(config, session.kind, cwd, state, tell=complain, take_up=lambda _: [session.id]) as pool:
        if pool.context.session.id != session.id:
            return None
        pool.context.session.updated = time.time()
        with reporter_for(output, pool) as reporter, on_signal(pool.cancel):
            try:
                child = await pool.send(LEAD, row.child_id, text, by_user=True)
                if pool.is_cancelled:
                    child.stop()
                while child.outcome is None or pool.running():
                    await pool.changed()
                result = child.outcome
                if session.kind in ("run", "api"):  # else its lead is still to hear of it
                    pool.mailbox(LEAD).drop(child)
            except SidecarError as error:
                result = error
        await pool.ledger.flush()
        reporter.conclude([result])
    return exit_code(result)


def _config(session: SessionRow, row: RecordRow, file: str | None) -> Config:
    """As it is now for the child's folder, under the flags that its run had."""
    stored = as_text(session.settings.get("config"))
    flags = as_object(session.settings.get("flags"))
    if stored and not file and not os.path.isfile(stored):
        raise ConfigError(f"this child was started with the config {stored}, which is gone; name one with --config")
    config = configured(file or stored or None, folder=session.cwd, circuit=as_text(flags.get("circuit")))
    policies = {name: {"sandbox": flags["sandbox"]} for name in config.policies if flags.get("sandbox")}
    depth = max(row.child_id.count("."), flags.get("max_depth") or config.children.max_depth)
    layer = {"engines": as_object(flags.get("agents")), "children": {"max_depth": depth}, "policies": policies}
    config = layered(config, layer, "the flags of its run")
    if row.engine not in config.engines:
        raise ConfigError(
            f"the engine {row.engine} of this child is not in the config, and its command was not stored: it came from "
            f"a program, an older version, or a command line with a key in it. Add engines.{row.engine} to your config"
        )
    return config
