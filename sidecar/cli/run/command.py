"""`acp-sidecar run`: one task, for one child or for several side by side."""

import json
import os
import re
import shlex
import sys
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import anyio

from sidecar.api.hosting import hosted_pool
from sidecar.base import folders
from sidecar.base.errors import ConfigError, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.base.text import printable
from sidecar.brief.request import DIFF_TASK, DelegateRequest
from sidecar.brief.roles import with_role
from sidecar.cli.flags import configured
from sidecar.cli.process import complain, started_up_for_agents
from sidecar.cli.programs import as_typed
from sidecar.cli.records.latest import is_short_id, stored_id
from sidecar.cli.records.project import SHORT_ID
from sidecar.cli.records.sessions import opened_store
from sidecar.cli.run.exit_codes import job_exit_code
from sidecar.cli.run.reporting import reporter_for
from sidecar.cli.run.starting import pool_for, start_job
from sidecar.cli.signals import on_signal
from sidecar.cli.typed_text import typed_text
from sidecar.config.loading import layered
from sidecar.config.models import AUTO, Config
from sidecar.config.reading import validated
from sidecar.control.detaching import JobLaunch, detach
from sidecar.environments.local.launching.variables import remember_secrets
from sidecar.history.record import whole_history
from sidecar.history.seed import Seed, seed_from
from sidecar.pool.job import Job, JobResult
from sidecar.pool.pool import ChildPool
from sidecar.workspaces.attachment import is_ref
from sidecar.workspaces.layout.secrets import remember_secrets_of

_HAS_KEY = r"(?i)(?:^|\s)(?:-[\w-]*(?:key|token|secret|password)[=\s]|\w*(?:key|token|secret|password)=)"


@dataclass(frozen=True)
class Flags:
    task: tuple[str, ...]
    engines: tuple[str, ...]
    agents: tuple[str, ...]
    sandbox: str | None
    cwd: str
    circuit: str | None
    fork: str | None
    delegate: bool
    fail_on_denied: bool
    file: str | None
    output: str
    config: str | None
    resume: str | None
    dry_run: bool
    yes: bool


def run_command(launch: JobLaunch, flags: Flags) -> int:
    started_up_for_agents()
    if flags.dry_run:
        return anyio.run(_dry_run, launch)
    if launch.requests[0].detach:
        return anyio.run(_detach, launch, flags.output)
    return anyio.run(partial(run_launch, launch, flags.output, fail_on_denied=flags.fail_on_denied))


def given_options(options: dict[str, Any], engines: list[str]) -> Json:
    given = {name: value for name, value in options.items() if value not in (None, False, ())}
    if engines:
        given["engines"] = engines
    for name in given.keys() & {"add_dir", "attach"}:
        given[name] = list(map(_from_here, given[name]))
    for name in given.keys() & {"schema_", "plan"}:
        if not given[name].lstrip().startswith("{") or name == "plan":
            given[name] = _from_here(given[name])
    return given


def new_launch(flags: Flags, options: dict[str, Any]) -> JobLaunch:
    """`options` are those of a request."""
    config, engines, agents = _config(flags, options["policy"])
    cwd = folders.project_folder(flags.cwd)
    given = given_options(options, engines + agents)
    if options["from_"]:
        given["from_"] = stored_id(options["from_"], here=cwd)
    if options["diff"]:
        given["diff"] = [
            stored_id(ref, here=cwd) if is_short_id(ref) and not is_ref(cwd, ref) else ref for ref in options["diff"]
        ]
    if options["policy"]:
        given["policy"] = config.children.policy
    if options["plan"] is None and (flags.dry_run or flags.yes):
        raise ConfigError("--dry-run and --yes are for a plan; add --plan FILE")
    if options["plan"] is None or flags.task or flags.file:
        words = flags.task or ((DIFF_TASK,) if options["role"] and options["diff"] else ())
        given["task"] = typed_text(words, flags.file, config)
    request = with_role(validated(DelegateRequest, given, "run"), config, cwd).implying(says_yes=flags.yes)
    seed = _seed(stored_id(flags.fork, here=cwd), cwd) if flags.fork else None
    settings = {"flags": _kept(flags, config, agents)}
    return JobLaunch(config, cwd, folders.state_folder(), request.attempts(config.engines), settings, seed)


def _from_here(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


async def _dry_run(launch: JobLaunch) -> int:
    async with hosted_pool(launch.config, "run", launch.cwd, None) as pool:
        plan = await pool.validated_plan(launch.requests[0])
    for number, wave in enumerate(plan.waves(), 1):
        for task in wave:
            needs = f" (needs {', '.join(task.needs)})" if task.needs else ""
            print(printable(f"{number}. {task.name}{needs}"))
    return 0


async def _detach(launch: JobLaunch, output: str) -> int:
    from sidecar.cli.terminal import Terminal

    job_id = await detach(launch, Terminal().ask if sys.stderr.isatty() else None)
    short = job_id[:SHORT_ID]
    print(json.dumps({"jobId": job_id}) if output == "json" else short)
    if output == "text":
        print(f"It runs detached. Next: {as_typed('wait', short)}, or {as_typed('stop', short)}", file=sys.stderr)
    return 0


async def run_launch(launch: JobLaunch, output: str, *, fail_on_denied: bool = False) -> int:
    """Returns the exit code, not the outcomes: asyncio takes the `repr` of its main task's result, however long."""
    async with pool_for(launch, complain) as pool:
        with reporter_for(output, pool) as reporter:
            result = await run_job(pool, partial(start_job, pool, launch))
        reporter.conclude(result.results)
        was_cancelled = pool.is_cancelled
    applies = launch.requests[0].apply or bool(launch.resumes and result.best)
    return job_exit_code(result, applies=applies, was_cancelled=was_cancelled, fail_on_denied=fail_on_denied)


async def run_job(pool: ChildPool, start: Callable[[], Awaitable[Job]]) -> JobResult:
    """Start all attempts, and wait for them all. One that cannot start does not hold up the others."""
    with on_signal(pool.cancel):
        try:
            job = await start()
        except SidecarError as error:
            return JobResult([error])
        if pool.is_cancelled:
            pool.cancel()
        result = await pool.result(job)
        await pool.until_idle()  # a shell may have sent one of them on
        return result


def _seed(prefix: str, cwd: Path) -> Seed | None:
    with opened_store() as store:
        row = store.find(prefix)
        source = store.session(row.session_id)
        remember_secrets(os.environ)
        for folder in {cwd, Path(source.cwd) if source else cwd}:
            remember_secrets_of((folder,))
        seed = seed_from(row, whole_history(store, row))
    if seed is None:
        complain(f"record {row.id} has no completed round, so the child starts fresh")
    return seed


def _config(flags: Flags, policy: str | None) -> tuple[Config, list[str], list[str]]:
    """With the names of the engines of `--engine`, and of those made for `--agent`."""
    config = configured(
        flags.config, folder=flags.cwd, child_policy=policy, circuit=flags.circuit, sandbox=flags.sandbox
    )
    engines = [name.strip() for listed in flags.engines for name in listed.split(",")]
    for name in engines:
        if name not in (AUTO, *config.engines):
            config.engine(name.partition(":")[0])
    agents: list[str] = []
    for line in flags.agents:
        command, *args = _words(line)
        name = os.path.basename(command) or "agent"
        while name in (*config.engines, *engines, *agents, AUTO):
            name += "-agent"
        config = layered(config, {"engines": {name: {"command": command, "args": args, "auto": False}}}, "--agent")
        agents.append(name)
    # The children that the user names here take the place of a lead, so the caps count those below them.
    caps = config.children
    tops = len(engines + agents) or 1
    room = {
        "max_depth": 1 + caps.max_depth if flags.delegate else 1,
        "max_parallel": tops + caps.max_parallel if flags.delegate else max(tops, caps.max_parallel),
        "max_total": tops + caps.max_total,
    }
    return layered(config, {"children": room}, "run"), engines, agents


def _kept(flags: Flags, config: Config, names: list[str]) -> Json:
    """What `send` needs of the flags. `names` are the engines of `--agent`; one with a key is left out."""
    agents = {
        spec.name: {"command": os.path.abspath(spec.command) if os.path.dirname(spec.command) else spec.command}
        | {"args": list(spec.args), "auto": False}
        for spec in map(config.engine, names)
        if not re.search(_HAS_KEY, line := " ".join([spec.command, *spec.args])) and masked(line) == line
    }
    return {
        "agents": agents,
        "sandbox": flags.sandbox,
        "circuit": flags.circuit,
        "max_depth": config.children.max_depth,
    }


def _words(line: str) -> list[str]:
    try:
        words = shlex.split(line.replace("\\", "\\\\") if os.name == "nt" else line)
    except ValueError as error:
        raise ConfigError(f"--agent: {error}; check its quotes") from None
    if not words:
        raise ConfigError("--agent is empty; give the command that starts an ACP agent")
    return [word.replace("${", "$${") for word in words]
