"""`doctor --on NAME`: the connection, and then what the remote machine's own `doctor` finds."""

import json
import os
from collections.abc import Sequence

import anyio
from pydantic import ValidationError

from sidecar.base.errors import SidecarError
from sidecar.base.jsonio import Json, as_objects, as_text
from sidecar.base.text import one_line
from sidecar.cli.doctor.checks import EngineFinding, Finding
from sidecar.cli.process import complain
from sidecar.cli.signals import on_signal
from sidecar.config.loading import layered
from sidecar.config.models import Config
from sidecar.environments.remote.connection import SENT_ENGINES, ConnectionLimits, as_sent, connected
from sidecar.version import __version__


async def examine_remote(config: Config, name: str, engines: Sequence[str]) -> list[Finding] | None:
    """`engines` are those that the remote `doctor` is to try. None when it is interrupted."""
    with anyio.CancelScope() as scope, on_signal(scope.cancel):
        return await _examine(config, name, engines)
    return None


def with_sent_engines(config: Config) -> Config:
    """On the remote machine: the engines that only the other side defines, which a child here would get from it too."""
    sent = json.loads(os.environ.pop(SENT_ENGINES, "{}"))
    lacking = {name: entry | {"fallback": []} for name, entry in sent.items() if name not in config.engines}
    if lacking:
        return layered(config, {"engines": lacking}, "the other side")
    return config


async def _examine(config: Config, name: str, engines: Sequence[str]) -> list[Finding]:
    def waits(reason: str) -> None:
        complain(f"waiting for a slot on {name}: {reason}")

    environment = config.environment(name)
    try:
        async with connected(name, environment, ConnectionLimits(), config.limits.handshake_s, waits) as connection:
            sent = {each: as_sent(config.engine(each)) for each in engines}
            told = await connection.request("doctor", arguments=list(engines), engines=sent)
    except SidecarError as error:
        return [Finding(check="environment", status="fault", summary=f"{name} cannot be used", fix=str(error))]
    fix = None
    if connection.version != __version__:
        fix = f"Install acp-sidecar {__version__} there too."
    summary = f"{name} ({environment.type}) answers, with acp-sidecar {connection.version}"
    found = [Finding(check="environment", status="warning" if fix else "ok", summary=summary, fix=fix)]
    if git := one_line(as_text(told.get("git")), 200):
        found.append(Finding(check="git", status="ok", summary=git))
    else:
        found.append(Finding(check="git", status="fault", summary="not installed", fix=f"Install git on {name}."))
    own = [each for row in as_objects(told.get("findings")) if (each := _finding(row)) and each.check != "path"]
    if not own:
        own.append(Finding(check="config", status="fault", summary=one_line(as_text(told.get("said")))))
    return [*found, *own]


def _finding(row: Json) -> Finding | None:
    try:
        if row.get("check") == "engine":
            return EngineFinding.model_validate(row)
        return Finding.model_validate(row)
    except ValidationError:
        return None
