"""`acp-sidecar run`: one task, for one child or for several side by side."""

import os
import re
import shlex
import stat
import sys
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

import anyio

from sidecar.api.hosting import hosted_pool
from sidecar.base import folders
from sidecar.base.errors import ConfigError, Refused, SidecarError
from sidecar.base.jsonio import Json
from sidecar.base.redact import masked
from sidecar.base.text import one_line
from sidecar.brief.request import DIFF_TASK, DelegateRequest
from sidecar.brief.roles import with_role
from sidecar.checks.ranking import has_passed
from sidecar.cli.flags import configured
from sidecar.cli.process import INTERRUPTED, complain, started_up
from sidecar.cli.run.reporting import reporter_for
from sidecar.cli.signals import on_signal
from sidecar.config.loading import layered
from sidecar.config.models import AUTO, Config
from sidecar.config.reading import decode_text, validated
from sidecar.events import LEAD, AcpOutcome
from sidecar.history.record import whole_history
from sidecar.history.seed import Seed, seed_from
from sidecar.pool.admission.caps import too_long
from sidecar.pool.job import JobResult
from sidecar.pool.pool import ChildPool
from sidecar.workspaces.layout.secrets import remember_secrets_of

DENIED = 5
CHECK_FAILED = 7
_HAS_KEY = r"(?i)(?:^|\s)(?:-[\w-]*(?:key|token|secret|password)[=\s]|\w*(?:key|token|secret|password)=)"
_PIECE_BYTES = 1 << 16
_BY_STOP_REASON = {
    "timeout": 3,
    "idle": 3,
    "denied": DENIED,
    "policy_violation": DENIED,
    "no_progress": 6,
    "check": CHECK_FAILED,
    "schema": CHECK_FAILED,
}
_UNAVAILABLE = ("login", "unavailable", "sandbox", "environment")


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


def exit_code(result: AcpOutcome | SidecarError, *, fail_on_denied: bool = False) -> int:
    if isinstance(result, SidecarError):
        if isinstance(result, Refused):
            return ConfigError.exit_code
        return result.exit_code
    if result.status == "completed":
        return DENIED if fail_on_denied and result.denied else 0
    if result.status == "interrupted":
        return INTERRUPTED
    if result.error_class in _UNAVAILABLE:
        return 4
    return _BY_STOP_REASON.get(result.stop_reason or "", 1)


def run_command(flags: Flags, options: dict[str, Any]) -> int:
    """`options` are those of a request."""
    config, engines, agents = _config(flags, options["policy"])
    cwd = folders.project_folder(flags.cwd)
    given = {name: value for name, value in options.items() if value not in (None, False)}
    task = typed_text(flags.task or ((DIFF_TASK,) if options["role"] and options["diff"] else ()), flags.file, config)
    given |= {"task": task, "engines": engines + agents, "policy": options["policy"] and config.children.policy}
    given |= {name: list(map(_from_here, options[name])) for name in ("add_dir", "attach")}
    if (schema := options["schema_"]) and not schema.lstrip().startswith("{"):
        given["schema_"] = _from_here(schema)
    requests = with_role(validated(DelegateRequest, given, "run"), config, cwd).attempts(config.engines)
    started_up()
    return anyio.run(_run, config, cwd, requests, flags, _kept(flags, config, agents))


def _from_here(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


async def _run(config: Config, cwd: Path, requests: list[DelegateRequest], flags: Flags, kept: Json) -> int:
    """Returns the exit code, not the outcomes: asyncio takes the `repr` of its main task's result, however long."""
    async with hosted_pool(config, "run", cwd, folders.state_folder(), tell=complain) as pool:
        pool.context.session.title = one_line(masked(requests[0].task), 80)
        pool.context.session.settings["flags"] = kept
        seed = await _seed(pool, flags.fork) if flags.fork else None
        with reporter_for(flags.output, pool) as reporter:
            result = await run_job(pool, requests, seed)
        results = result.results
        reporter.conclude(results)
        interrupted = pool.is_cancelled
    codes = [exit_code(each, fail_on_denied=flags.fail_on_denied) for each in results]
    best = result.best
    if best is None or best.ranking is None:
        return next(filter(None, codes), 0)
    if interrupted and not best.ranking.applied:
        return INTERRUPTED
    if requests[0].apply and not best.ranking.applied:
        return 1 if best.ranking.obstacle in ("conflict", "refused") else CHECK_FAILED
    if CHECK_FAILED in codes and not has_passed(best):
        return CHECK_FAILED
    return codes[results.index(best)]


async def run_job(pool: ChildPool, requests: list[DelegateRequest], seed: Seed | None = None) -> JobResult:
    """Start all attempts, and wait for them all. One that cannot start does not hold up the others."""
    with on_signal(pool.cancel):
        try:
            job = await pool.submit(LEAD, requests, by_user=True, seed=seed)
        except SidecarError as error:
            return JobResult([error])
        if pool.is_cancelled:
            pool.cancel()
        result = await pool.result(job)
        await pool.until_idle()  # a shell may have sent one of them on
        return result


async def _seed(pool: ChildPool, prefix: str) -> Seed | None:
    row = await pool.ledger.read(lambda store: store.find(prefix))
    source = await pool.ledger.read(lambda store: store.session(row.session_id))
    used = {pool.context.roots[0]}
    if source:
        used.add(Path(source.cwd))
    for folder in used:
        await anyio.to_thread.run_sync(remember_secrets_of, (folder,))
    seed = seed_from(row, await pool.ledger.read(lambda store: whole_history(store, row)))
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


def typed_text(
    words: tuple[str, ...], source: str | None, config: Config, what: str = "task", name: str = "TASK"
) -> str:
    typed = "" if words == ("-",) else " ".join(words)
    piped = not sys.stdin.isatty()
    more = ""
    if source not in (None, "-"):
        path = os.path.expanduser(str(source))
        try:
            with open(path, "rb") as file:
                more = _bounded_text(file, path, config)
        except OSError as error:
            raise ConfigError(f"cannot read {path}: {error.strerror}; check the path") from None
    elif source or words == ("-",) or (piped and not words):
        more = _bounded_text(sys.stdin.buffer, "stdin", config)
    elif piped and _has_input():
        complain(f"stdin is not read when there is a {name}; add `-f -` to attach it")
    task = "\n\n".join(part for part in (typed.strip(), more.strip()) if part)
    if not task:
        raise ConfigError(f"there is no {what}; give one as an argument, with -f FILE, or on stdin")
    return task


def _bounded_text(file: BinaryIO, name: str, config: Config) -> str:
    """A file that is too long is not read at all, and a pipe only as far as the limit."""
    data = bytearray()
    limit = config.limits.max_line_bytes
    size = 0
    with suppress(OSError):
        if stat.S_ISREG((found := os.fstat(file.fileno())).st_mode):
            size = found.st_size - file.tell()
    while max(size, len(data)) <= limit:
        data += (piece := file.read(_PIECE_BYTES))
        if len(piece) < _PIECE_BYTES and len(data) <= limit:
            return decode_text(bytes(data), name)
    raise ConfigError(f"{name}: {too_long(config)}")


def _has_input() -> bool:
    if sys.platform == "win32":
        return False
    import fcntl
    import termios

    try:
        return any(fcntl.ioctl(sys.stdin, termios.FIONREAD, bytes(4)))
    except OSError:
        return False
