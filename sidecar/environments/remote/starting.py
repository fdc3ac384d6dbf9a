"""What is particular to each type of environment: its command line, its waits and its faults."""

import os
import re
import shlex
import time
from contextlib import suppress
from pathlib import Path

import anyio

from sidecar.base.text import one_line
from sidecar.config.environment import EnvironmentSettings
from sidecar.sandbox.backend import find_program

_SSH = (
    "-T",
    "-o",
    "BatchMode=yes",
    "-o",
    "ConnectTimeout=20",
    "-o",
    "ForwardAgent=no",
    "-o",
    "ClearAllForwardings=yes",
)
_FOR_SLURM = re.compile(r"PATH|HOME|USER|LOGNAME|LANG|LC_\w+|LD_LIBRARY_PATH|S(LURM|RUN|ALLOC)_\w+")
_FIXES = {
    "Host key verification failed|IDENTIFICATION HAS CHANGED": "Run `ssh {host}` once, and check its host key.",
    "Permission denied \\(|passphrase": "No password can be typed here. Use `ssh-copy-id {host}` and `ssh-add`.",
    "No such command 'worker'": "Its acp-sidecar is too old. Install the same version there.",
    "cannot run (ssh|srun):": "Install that program on this machine.",
    "not found|No such file|execve": "Install acp-sidecar there, or set environments.{name}.sidecar to its full path.",
}
_REASONS_S = 5


def command_line(settings: EnvironmentSettings, job: str) -> tuple[list[str], dict[str, str], Path]:
    """With its variables and its folder. `srun` would pass on both, so it gets only what it needs itself."""
    env = dict(os.environ)
    home = Path.home() if Path.home().is_dir() else Path("/")
    if settings.type == "ssh":
        return ["ssh", *settings.args, *_SSH, "--", settings.host, f"{settings.sidecar} worker"], env, Path()
    worker = [*map(os.path.expanduser, shlex.split(settings.sidecar)), "worker"]
    if settings.type == "command":
        return [*settings.command, *settings.args, *worker], env, Path()
    env = {name: value for name, value in env.items() if _FOR_SLURM.fullmatch(name)}
    return ["srun", "--nodes=1", "--ntasks=1", *settings.args, f"--job-name={job}", *worker], env, home


def fix_for(said: str, name: str, settings: EnvironmentSettings) -> str:
    found = next(
        (fix for pattern, fix in _FIXES.items() if re.search(pattern, said)),
        "`acp-sidecar doctor --on {name}` says more.",
    )
    return found.format(host=settings.host, name=name)


class Queue:
    """Why Slurm keeps jobs waiting. One look serves all of them for a while, to spare its controller."""

    def __init__(self) -> None:
        self._reasons: dict[str, str] = {}
        self._looked = 0.0
        self._turn = anyio.Lock()

    async def reason_for(self, job: str) -> str | None:
        async with self._turn:
            if time.monotonic() - self._looked > _REASONS_S:
                rows = await _slurm("squeue", "--me", "--noheader", "--states=PENDING", "--format=%j %r")
                self._reasons = dict(row.partition(" ")[::2] for row in rows.splitlines())
                self._looked = time.monotonic()
        reason = self._reasons.get(job)
        if reason and reason != "None":
            return one_line(reason, 100)
        return None


async def cancel_job(job: str) -> None:
    await _slurm("scancel", "--me", f"--name={job}")


async def _slurm(program: str, *args: str) -> str:
    with suppress(OSError), anyio.move_on_after(15):
        done = await anyio.run_process([find_program(program) or program, *args], check=False)
        return done.stdout.decode(errors="replace")
    return ""
