"""From an engine's file to a command line and an environment, inside the sandbox if there is one."""

import json
import os
import re
import shutil
import sys
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from sidecar.agents.connection.confinement import confinement_for
from sidecar.agents.spec import AgentSpec
from sidecar.base import folders, redact
from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.jsonio import Json, as_object, merged
from sidecar.config.engine import AcpEngineSpec, Additions
from sidecar.config.models import name_of
from sidecar.config.reading import expand, parse_object, read_text, variables_in
from sidecar.sandbox import Egress
from sidecar.workspaces.git import plain_environment

PARENT_VARIABLE = "ACP_SIDECAR_CHILD_ID"
"""Set for each child, so that a sidecar further down knows that it is inside one."""
_KEY_LIKE = re.compile(r"(?:KEY|TOKEN|SECRET|PASSWORD)(?:_|$)", re.IGNORECASE)


@dataclass(frozen=True)
class Launch:
    argv: list[str]
    env: dict[str, str]
    cwd: Path
    session_meta: Json = field(default_factory=dict)
    scratch: Path | None = None
    wrap: Callable[[list[str], Path], list[str]] = lambda argv, cwd: argv
    """Puts a command, to be run in a folder, into this agent's sandbox."""
    sweep: Callable[[], None] = lambda: None
    """Moves aside the protected files that the agent has managed to create."""


def variables(**more: str) -> dict[str, str]:
    return {**os.environ, "ACP_SIDECAR_PYTHON": sys.executable, **more}


def own_environment(spec: AcpEngineSpec, base: Mapping[str, str]) -> dict[str, str]:
    """`base` with the engine's `env` applied."""
    where = f"engine {name_of(spec)}"
    own = {name: expand(value, variables(), where) for name, value in spec.env.items() if value is not None}
    redact.remember([*own.values(), *(os.environ.get(key, "") for key in spec.login.keys)])
    return {name: value for name, value in base.items() if name not in spec.env} | own


def find_program(spec: AcpEngineSpec) -> str | None:
    """The full path: Windows starts `npx.cmd` by no other name. A bare name is never sought in the project."""
    where = f"engine {name_of(spec)}"
    command = expand(spec.command, variables(), where)
    path = expand(spec.env.get("PATH") or "", variables(), where) or os.environ.get("PATH", os.defpath)
    if os.path.dirname(command):
        start = expand(spec.cwd, variables(), where) if spec.cwd else ""
        candidates = [os.path.abspath(os.path.join(start, command))]
    else:
        candidates = [os.path.join(folder, command) for folder in path.split(os.pathsep) if os.path.isabs(folder)]
    endings = ["", *os.environ.get("PATHEXT", "").split(";")]
    endings = endings[1:] + endings[:1] if sys.platform == "win32" else endings
    files = (candidate + ending for candidate in candidates for ending in endings)
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def is_installed(spec: AcpEngineSpec) -> bool:
    try:
        return find_program(spec) is not None
    except ConfigError:
        return False


def not_installed(spec: AcpEngineSpec) -> AcpUnavailable:
    cause = "is not executable" if os.path.isfile(spec.command) else "was not found"
    fix = f"Install it with `{spec.install}`, or set" if spec.install else "Install it, or set"
    adapter = (
        f" `{spec.cli}` is installed, but its ACP adapter is a separate program." if shutil.which(spec.cli) else ""
    )
    return AcpUnavailable(
        f"{name_of(spec)} cannot start: the command `{spec.command}` {cause}.{adapter} "
        f"{fix} engines.{name_of(spec)}.command to its full path."
    )


@asynccontextmanager
async def prepared(job: AgentSpec, egress: Egress | None, *, with_tools: bool) -> AsyncIterator[Launch]:
    """What the block needs on disk, and the sandbox's proxy, last as long as it does."""
    spec, where = job.spec, f"engine {job.engine}"
    program = find_program(spec)
    if program is None:
        raise not_installed(spec)
    async with AsyncExitStack() as stack:
        scratch, layers = None, _strict_layers(job)
        if job.sandbox or any(layer.files or layer.shipped_files for layer in layers):
            scratch = folders.new_scratch()
            stack.callback(shutil.rmtree, scratch, ignore_errors=True)
        known = variables(ACP_SIDECAR_RUN=str(scratch or ""), ACP_SIDECAR_PROJECT=str(job.cwd))
        ours = {name: value for name, value in known.items() if name.startswith("ACP_SIDECAR_")}
        env = own_environment(spec, _inherited(job))
        args = list(spec.args)
        meta: Json = {}
        if with_tools:
            _apply(env, _filled(spec.tools.env, known, where))
        for layer in layers:
            args += layer.args
            meta = merged(meta, _filled(layer.session_meta, known, where))
            # An addition extends what the agent would get; the profile itself reads the sidecar's own variables.
            _apply(env, _filled(layer.env, known if layer is spec.strict else env | ours, where))
            shipped = {name: read_text(folders.shipped() / "engines" / name) for name in layer.shipped_files}
            for name, text in (shipped | layer.files).items():
                Path(scratch or "", name).write_text(text, encoding="utf-8")
        cwd = folders.project_folder(expand(spec.cwd, known, where)) if spec.cwd else job.cwd
        argv = [program, *_filled(args, known, where)]
        if job.sandbox and egress and scratch:
            limits = confinement_for(job, argv, env, cwd)
            jail = await stack.enter_async_context(job.sandbox.confine(limits, egress, scratch))
            yield Launch(argv, env | jail.env, cwd, meta, scratch, jail.wrap, jail.sweep)
        else:
            yield Launch(argv, env, cwd, meta, scratch)


def _strict_layers(job: AgentSpec) -> list[Additions]:
    if job.policy is None:
        return []
    allowed = job.policy.decide("execute", sandboxed=True) == "allow"
    return job.spec.strict.layers(sandboxed=bool(job.sandbox), commands_allowed=allowed)


def _keys_of(spec: AcpEngineSpec) -> set[str]:
    """The variables that it declares for its keys: in `login.keys`, or in `env` under a name that says so."""
    entries = ([name, *variables_in(value)] for name, value in spec.env.items() if value)
    return {*spec.login.keys, *(name for names in entries if _KEY_LIKE.search(names[0]) for name in names)}


def _inherited(job: AgentSpec) -> dict[str, str]:
    if job.is_lead:
        return dict(os.environ)
    others = {key for engine in job.config.engines_anywhere for key in _keys_of(engine)} - _keys_of(job.spec)
    kept = {name: value for name, value in plain_environment().items() if name not in others}
    return kept | {PARENT_VARIABLE: job.child_id}


def _filled(value: Any, known: Mapping[str, str], where: str) -> Any:
    if isinstance(value, dict):
        return {key: _filled(item, known, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, known, where) for item in value]
    return expand(value, known, where) if isinstance(value, str) else value


def _apply(env: dict[str, str], changes: Json) -> None:
    for name, value in changes.items():
        if value is None:
            env.pop(name, None)
        elif isinstance(value, dict):
            env[name] = json.dumps(merged(as_object(parse_object(env.get(name, ""), f"${name}")), value))
        else:
            env[name] = value if isinstance(value, str) else json.dumps(value)
