"""The user's shell in a worktree. It gets a terminal of its own, so nothing in the sandbox ever holds the user's."""

import os
import shutil
import signal
import sys
import termios
import tty
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.base.tasks import task_group
from sidecar.environments.local.commands import own_terminal
from sidecar.environments.local.commands.context import CommandContext
from sidecar.environments.local.commands.shell import shell_in
from sidecar.permissions.policy import Policy, extended
from sidecar.process.supervised import Process, supervised
from sidecar.sandbox import Egress
from sidecar.workspaces.layout.layout import laid_out

_SYSTEM_FOLDERS = ("/bin/", "/usr/")
_READ_BYTES = 4096


async def run_shell(context: CommandContext, egress: Egress, on_start: Callable[[Path, bool], None]) -> int:
    """Returns its exit code. With no terminal, it reads its commands from stdin."""
    policy = extended(context.layout.policy, Policy.model_validate({"by_kind": {"execute": "allow"}}))
    context = replace(context, layout=replace(context.layout, policy=policy))
    has_terminal = os.isatty(0) and os.isatty(1)
    argv = [_program()]
    if has_terminal:
        argv = [sys.executable, "-ISc", Path(own_terminal.__file__).read_text("utf-8"), *argv]
    async with laid_out(context.manager, context.layout) as layout:
        cwd = layout.fence.view.real(layout.fence.roots[0])
        async with shell_in(layout.fence, cwd, context, egress) as shell:
            launch = shell.launch
            env = {name: value for name, value in launch.env.items() if name != "CI"}
            wrapped = launch.wrap(argv, cwd)
            on_start(cwd, context.layout.sandbox is not None)
            async with supervised(wrapped, env, cwd if wrapped == argv else launch.cwd, is_agent=False) as process:
                return await _attend(process, has_terminal)


def _program() -> str:
    """The sandbox hides a shell that lives in the home folder."""
    own = os.environ.get("SHELL", "")
    if own.startswith(_SYSTEM_FOLDERS) and os.access(own, os.X_OK):
        return own
    return shutil.which("bash", path=os.defpath) or "/bin/sh"


async def _attend(process: Process, has_terminal: bool) -> int:
    one_writer = anyio.Lock()

    async def send(data: bytes) -> None:
        with suppress(anyio.BrokenResourceError, anyio.ClosedResourceError, OSError):  # the shell has ended
            async with one_writer:
                await process.stdin.send(data)

    async def pass_keys() -> None:
        while data := await _typed():
            await send(own_terminal.keys(data) if has_terminal else data)
        await process.stdin.aclose()

    async def pass_sizes() -> None:
        with anyio.open_signal_receiver(signal.SIGWINCH) as changes:
            while True:
                await send(own_terminal.size(*os.get_terminal_size(1)))
                await anext(changes)

    with _raw(has_terminal):
        async with task_group() as tasks:
            if has_terminal:
                tasks.start_soon(pass_sizes)
            tasks.start_soon(pass_keys)
            async for data in process.stdout:
                sys.stdout.buffer.write(data)
                sys.stdout.buffer.flush()
            tasks.cancel_scope.cancel()
    code = await process.wait()
    return code if code >= 0 else 128 - code


async def _typed() -> bytes:
    with suppress(PermissionError):  # a file is always ready, and cannot be waited for
        await anyio.wait_readable(0)
    try:
        return os.read(0, _READ_BYTES)
    except OSError:  # the terminal has been closed
        return b""


@contextmanager
def _raw(has_terminal: bool) -> Iterator[None]:
    if not has_terminal:
        yield
        return
    settings = termios.tcgetattr(0)
    tty.setraw(0, termios.TCSADRAIN)
    try:
        yield
    finally:
        with suppress(termios.error):
            termios.tcsetattr(0, termios.TCSAFLUSH, settings)
