"""What is particular to each type of environment: its command line, its waits and its faults."""

import os
import re
import shlex
import subprocess
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple

import anyio

from sidecar.base.text import one_line
from sidecar.config.environment import EnvironmentSettings
from sidecar.sandbox.backend import find_program

_SSH = (
    "BatchMode=yes",
    "ConnectTimeout=20",
    "ForwardAgent=no",
    "ClearAllForwardings=yes",
    "ControlMaster=no",  # a master would end with this child, and cut off all who share it. One that is there is used
    "RemoteCommand=none",
)
_SINCE_OPENSSH_8_7 = ("StdinNull=no", "SessionType=default", "ForkAfterAuthentication=no")
_BASIC_VARIABLES = re.compile(r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|LD_LIBRARY_PATH")
_SLURM_VARIABLES = re.compile(r"S(LURM|RUN|ALLOC)_\w+")
_ALTERING_THE_STREAM = re.compile(r"SLURM_(LABELIO|STD(IN|OUT|ERR)MODE)|SRUN_(INPUT|OUTPUT|ERROR)")
_NOT_OF_A_JOB = re.compile(r"SLURM_(CONF|CONF_SERVER|JWT|CLUSTERS|ACCOUNT|PARTITION|QOS|RESERVATION|TIMELIMIT|WCKEY)")
_FIXES = {
    "Host key verification failed|IDENTIFICATION HAS CHANGED": "Run `ssh {host}` once, and check its host key.",
    "Permission denied \\(|passphrase": "No password can be typed here. Use `ssh-copy-id {host}` and `ssh-add`.",
    "No such command 'worker'": "Its acp-sidecar is too old. Install the same version there.",
    "cannot run (ssh|srun):": "Install that program on this machine.",
    "not found|No such file|execve": "Install acp-sidecar there, or set environments.{name}.sidecar to its full path.",
}
_REASONS_S = 5


def command_line(settings: EnvironmentSettings, job: str) -> tuple[list[str], dict[str, str], Path]:
    """With its variables and its folder. `srun` would pass on both, so it gets only what it needs itself. It blocks."""
    env = dict(os.environ)
    home = Path.home() if Path.home().is_dir() else Path("/")
    if settings.type == "ssh":
        options = _flags(_SSH) + _newer_flags(find_program("ssh") or "ssh")
        return ["ssh", *settings.args, "-T", *options, "--", settings.host, f"{settings.sidecar} worker"], env, Path()
    worker = [*map(os.path.expanduser, shlex.split(settings.sidecar)), "worker"]
    if settings.type == "command":
        return [*settings.command, *settings.args, *worker], env, Path()
    return ["srun", "--nodes=1", "--ntasks=1", *settings.args, f"--job-name={job}", *worker], _for_slurm(), home


def _flags(options: Iterable[str]) -> list[str]:
    return [word for option in options for word in ("-o", option)]


@cache
def _newer_flags(ssh: str) -> list[str]:
    """Those that this ssh knows. `IgnoreUnknown` would spare the trial, but it would replace the user's own."""
    flags = _flags(_SINCE_OPENSSH_8_7)
    with suppress(OSError, subprocess.SubprocessError):
        subprocess.run([ssh, *flags, "-V"], stdin=subprocess.DEVNULL, capture_output=True, check=True, timeout=15)
        return flags
    return []


def _for_slurm() -> dict[str, str]:
    """Inside a job, its variables would make each `srun` a step of that job, with that job's sizes."""
    is_in_job = "SLURM_JOB_ID" in os.environ or "SLURM_JOBID" in os.environ
    own = _NOT_OF_A_JOB if is_in_job else _SLURM_VARIABLES
    return {
        name: value
        for name, value in os.environ.items()
        if (_BASIC_VARIABLES.fullmatch(name) or own.fullmatch(name)) and not _ALTERING_THE_STREAM.fullmatch(name)
    }


def fix_for(said: str, name: str, settings: EnvironmentSettings) -> str:
    found = next(
        (fix for pattern, fix in _FIXES.items() if re.search(pattern, said)),
        "`acp-sidecar doctor --on {name}` says more.",
    )
    return found.format(host=settings.host, name=name)


class SlurmJob(NamedTuple):
    is_running: bool = False
    reason: str | None = None
    """Why it is kept waiting."""


class SlurmQueue:
    """Slurm's jobs. One look serves all of them for a while, to spare its controller."""

    def __init__(self) -> None:
        self._jobs: dict[str, SlurmJob] = {}
        self._looked = 0.0
        self._turn = anyio.Lock()

    async def job(self, name: str) -> SlurmJob:
        async with self._turn:
            if time.monotonic() - self._looked > _REASONS_S:
                rows = await _slurm("squeue", "--me", "--noheader", "--states=PENDING,RUNNING", "--format=%j %T %r")
                self._jobs = {row.partition(" ")[0]: _job_in(row) for row in rows.splitlines()}
                self._looked = time.monotonic()
        return self._jobs.get(name, SlurmJob())


def _job_in(row: str) -> SlurmJob:
    state, _, reason = row.partition(" ")[2].partition(" ")
    if state == "RUNNING" and reason != "Prolog":
        return SlurmJob(is_running=True)
    if reason in ("", "None"):
        return SlurmJob()
    return SlurmJob(reason=one_line(reason, 100))


async def cancel_job(job: str) -> None:
    await _slurm("scancel", "--me", f"--name={job}")


async def _slurm(program: str, *args: str) -> str:
    with suppress(OSError), anyio.move_on_after(15):
        done = await anyio.run_process([find_program(program) or program, *args], check=False, env=_for_slurm())
        return done.stdout.decode(errors="replace")
    return ""
