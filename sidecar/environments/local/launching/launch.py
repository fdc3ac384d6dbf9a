"""From an engine's file to a command line and an environment, inside the sandbox if there is one."""

import os
import shutil
import sys
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from sidecar.base import folders
from sidecar.base.errors import AcpUnavailable, ConfigError
from sidecar.base.files import remove_tree
from sidecar.base.jsonio import Json, merged
from sidecar.config.engine import AcpEngineSpec, Additions, Rules
from sidecar.config.models import name_of
from sidecar.config.protected import state_of_engine
from sidecar.config.reading import expand, read_text
from sidecar.environments.local.launching.confinement import confinement_for
from sidecar.environments.local.launching.logins import lent, recover_logins, remember_logins, saved_logins
from sidecar.environments.local.launching.own_settings import names_in, values_of
from sidecar.environments.local.launching.project_files import rules_text
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.environments.local.launching.variables import apply, environment_for, variables
from sidecar.sandbox import Confinement, Egress
from sidecar.sandbox.services import SLOT_VARIABLE, slot


async def _unconfined(pids: Sequence[int]) -> bool:
    return True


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
    withheld: list[str] = field(default_factory=list)
    """The variables that are set, but look secret or are other engines' keys."""
    terms: Confinement | None = None
    pause: Callable[[], None] = lambda: None
    resume: Callable[[Sequence[int]], Awaitable[bool]] = _unconfined
    """As a `Jail`'s."""


def find_program(engine: AcpEngineSpec) -> str | None:
    """The full path: Windows starts `npx.cmd` by no other name. A bare name is never sought in the project."""
    where = f"engine {name_of(engine)}"
    command = expand(engine.command, variables(), where)
    path = expand(engine.env.get("PATH") or "", variables(), where) or os.environ.get("PATH", os.defpath)
    if os.path.dirname(command):
        start = ""
        if engine.cwd:
            start = expand(engine.cwd, variables(), where)
        candidates = [os.path.abspath(os.path.join(start, command))]
    else:
        candidates = [os.path.join(folder, command) for folder in path.split(os.pathsep) if os.path.isabs(folder)]
    endings = ["", *os.environ.get("PATHEXT", "").split(";")]
    if sys.platform == "win32":
        endings = endings[1:] + endings[:1]
    files = (candidate + ending for candidate in candidates for ending in endings)
    return next((file for file in files if os.path.isfile(file) and os.access(file, os.X_OK)), None)


def is_installed(engine: AcpEngineSpec) -> bool:
    try:
        return find_program(engine) is not None
    except ConfigError:
        return False


def not_installed(engine: AcpEngineSpec) -> AcpUnavailable:
    if os.path.isfile(engine.command):
        cause = "is not executable"
    else:
        cause = "was not found"
    if engine.install:
        fix = f"Install it with `{engine.install}`, or set"
    else:
        fix = "Install it, or set"
    adapter = ""
    if shutil.which(engine.cli):
        adapter = f" `{engine.cli}` is installed, but its ACP adapter is a separate program."
    return AcpUnavailable(
        f"{name_of(engine)} cannot start: the command `{engine.command}` {cause}.{adapter} "
        f"{fix} engines.{name_of(engine)}.command to its full path."
    )


@asynccontextmanager
async def prepared(spec: LocalSpec, egress: Egress | None) -> AsyncIterator[Launch]:
    """What the block needs on disk, and the sandbox's proxy, last as long as it does."""
    engine = spec.engine
    where = f"engine {spec.engine_name}"
    program = find_program(engine)
    if program is None:
        raise not_installed(engine)
    async with AsyncExitStack() as stack:
        await anyio.to_thread.run_sync(recover_logins)
        chosen = await anyio.to_thread.run_sync(environment_for, spec)
        env = chosen.given
        await anyio.to_thread.run_sync(remember_logins, engine, env, chosen.needs.files)
        if not spec.is_lead:
            env[SLOT_VARIABLE] = str(stack.enter_context(slot()))
        scratch = None
        layers = await _strict_layers(spec, env)
        has_rules = spec.policy and engine.strict.rules != Rules()
        if spec.sandbox or has_rules or any(layer.files or layer.shipped_files for layer, _ in layers):
            scratch = folders.new_scratch()
            stack.callback(remove_tree, scratch)
        rules = ""
        if has_rules:
            rules = await anyio.to_thread.run_sync(rules_text, spec)
            Path(scratch or "", "rules.md").write_text(rules, encoding="utf-8")
        known = variables(ACP_SIDECAR_RUN=str(scratch or ""), ACP_SIDECAR_PROJECT=str(spec.cwd))
        ours = {name: value for name, value in known.items() if name.startswith("ACP_SIDECAR_")}
        args = _filled(list(engine.args), known, where)
        meta: Json = {}
        if spec.tools or spec.is_shared:
            apply(env, _filled(engine.tools.env, known, where))
        for layer, more in layers:
            args += _filled(list(layer.args), known | more, where)
            meta = merged(meta, _filled(layer.session_meta, known | more, where))
            # An addition extends what the agent would get; the profile itself reads the sidecar's own variables.
            apply(env, _filled(layer.env, known if layer is engine.strict else env | ours | more, where))
            shipped = {name: read_text(folders.shipped() / "engines" / name) for name in layer.shipped_files}
            for name, text in (shipped | layer.files).items():
                Path(scratch or "", name).write_text(text, encoding="utf-8")
        if engine.cwd:
            cwd = folders.project_folder(expand(engine.cwd, known, where))
        else:
            cwd = spec.cwd
        launch = Launch([program, *args], env, cwd, meta, scratch, withheld=chosen.withheld)
        if spec.sandbox and egress and scratch:
            present_terms = partial(confinement_for, spec, launch.argv, chosen, cwd, rules, scratch)
            terms = await anyio.to_thread.run_sync(present_terms)
            logins = saved_logins(engine, env, state_of_engine(engine, env), chosen.needs.state)
            await stack.enter_async_context(lent(logins, terms, engine.login.left_out, egress.at_work, spec.is_stopped))
            jail = await stack.enter_async_context(spec.sandbox.confine(terms, egress, scratch))

            async def resume(pids: Sequence[int]) -> bool:
                return await anyio.to_thread.run_sync(present_terms) == terms and await jail.resume(pids)

            launch = replace(launch, env=env | jail.env, wrap=jail.wrap, sweep=jail.sweep, terms=terms)
            launch = replace(launch, pause=jail.pause, resume=resume)
        yield launch


async def _strict_layers(spec: LocalSpec, env: Mapping[str, str]) -> list[tuple[Additions, dict[str, str]]]:
    """The parts that apply, each with its own variables. The one that wins comes last."""
    if spec.policy is None:
        return []
    strict = spec.engine.strict
    layers = list[Additions]()
    if spec.sandbox:
        layers.append(strict.when_sandboxed)
        if spec.policy.decide("execute", sandboxed=True) == "allow":
            layers.append(strict.when_commands_allowed)
        elif strict.when_nesting_fails != Additions() and not await spec.sandbox.nests():
            layers.append(strict.when_nesting_fails)
    if spec.engine.fallback:
        layers.append(strict.when_fallback)
    servers: set[str] = set()
    if not spec.is_lead:
        layers.append(strict.when_child)
        servers = {name for _, found in values_of(spec.engine.footprint.mcp_servers, env) for name in names_in(found)}
        if spec.tools:
            servers -= {spec.tools.server()["name"]}
    switched_off = [(strict.for_each_server, {"ACP_SIDECAR_SERVER": name}) for name in sorted(servers)]
    given = ""
    if not spec.is_lead:
        given = ",".join(each["name"] for each in spec.servers)
    let_in = []
    if given:
        let_in = [(strict.when_given_servers, {"ACP_SIDECAR_SERVERS": given})]
    return [*((layer, {}) for layer in layers), *switched_off, *let_in, (strict, {})]


def _filled(value: Any, known: Mapping[str, str], where: str) -> Any:
    if isinstance(value, dict):
        return {_filled(key, known, where): _filled(item, known, where) for key, item in value.items()}
    if isinstance(value, list):
        return [_filled(item, known, where) for item in value]
    if isinstance(value, str):
        return expand(value, known, where)
    return value
