"""The sandbox on Linux. The agent has no network of its own: a relay inside carries its connections to our proxy."""

import subprocess
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import anyio

from sidecar.base import awake
from sidecar.base.text import one_line
from sidecar.process.keeper import JOIN, STDOUT_ASIDE
from sidecar.sandbox.backend import NO_UPDATE_CHECKS, Confinement, Egress, Jail, find_program
from sidecar.sandbox.covers import Covers
from sidecar.sandbox.mounts import plan
from sidecar.sandbox.new_settings import NewSettings
from sidecar.sandbox.overlays import Overlays, as_holder
from sidecar.sandbox.placeholders import Placeholders
from sidecar.sandbox.private import PrivateFolders
from sidecar.sandbox.proxy import Proxy
from sidecar.sandbox.remedies import installing, remedy
from sidecar.sandbox.submodules import with_submodules
from sidecar.wire.sockets import accepting

_RELAY = str(Path(__file__).with_name("relay.py"))
_APART = ["--unshare-user", "--unshare-pid", "--unshare-net", "--unshare-ipc", "--die-with-parent", "--new-session"]
_APART += ["--cap-drop", "ALL"]  # or root could mount the project writable again
_TRIAL = [*_APART, "--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc", "--"]
_PROXY_PORT = 3128


@dataclass
class Bubblewrap:
    program: str
    overlays: Overlays
    name: str = "bubblewrap"
    _nests: bool | None = None

    async def nests(self) -> bool:
        if self._nests is None:
            inner = [self.program, *_APART, "--ro-bind", "/", "/", "--"]  # agents do without a /proc of their own
            self._nests = not await _problem([self.program, *_TRIAL, *inner])
        return self._nests

    @asynccontextmanager
    async def confine(self, terms: Confinement, egress: Egress, scratch: Path) -> AsyncIterator[Jail]:
        asked = terms
        terms = await with_submodules(terms)
        proxy = Proxy(terms.hosts, egress, terms.proxies)
        forwards = proxy.loopback_ports()
        port = next(port for port in range(_PROXY_PORT, 65536) if port not in forwards)
        sockets = {port: scratch / "proxy"} | {number: scratch / str(number) for number in forwards}
        relay = [sys.executable, "-IS", _RELAY, *(f"{number}={path}" for number, path in sockets.items()), "--"]
        relay += [*map(str, terms.view.private if terms.view.holder else ()), "--"]
        url = f"http://127.0.0.1:{port}"
        env = {"HTTPS_PROXY": url, "HTTP_PROXY": url, "ALL_PROXY": url, "NO_PROXY": "localhost,127.0.0.1,::1"}
        env |= {name.lower(): value for name, value in env.items()} | {"NODE_USE_ENV_PROXY": "1", "TMPDIR": "/tmp"}
        env[STDOUT_ASIDE] = "wanted"
        if terms.view.places:  # a layer is another file system, at whose edge git would stop looking for its folder
            env["GIT_DISCOVERY_ACROSS_FILESYSTEM"] = "1"

        def wrap(argv: list[str], cwd: Path) -> list[str]:
            inside = [*mounts.arguments(), "--chdir", str(terms.view.real(cwd)), "--", *relay, *argv]
            command = [self.program, *_APART, *inside]
            if terms.view.holder:
                return [JOIN, str(terms.view.holder), *command]
            return command

        def sweep() -> None:
            held.sweep()
            new_settings.sweep()

        def pause() -> None:
            held.pause()
            covers.paused = True

        async def resume(pids: Sequence[int]) -> bool:
            if not held.resume():
                return False
            now = await anyio.to_thread.run_sync(plan, await with_submodules(asked), scratch, private.settings, True)
            if (now.modes, now.identities) != (mounts.modes, mounts.identities):
                return False
            covers.paused = False
            _outside, inside, *_ = pids  # bubblewrap's own two
            return not held.taken_away or await as_holder("cover", inside, mounts.blank, *held.taken_away)

        with closing(PrivateFolders(terms)) as private, closing(Placeholders(terms, egress.refused)) as held:
            held.make()
            await anyio.to_thread.run_sync(private.fill)
            held.watch(private.never_made)
            # Once, before the agent runs: a later plan would follow the links that it has made since.
            mounts = await anyio.to_thread.run_sync(plan, terms, scratch, private.settings)
            await anyio.to_thread.run_sync(mounts.make_mount_points, private, terms)
            handlers = {sockets[number]: proxy.forwarder(host, number) for number, host in forwards.items()}
            handlers[sockets[port]] = proxy.serve
            for path, forward in mounts.sockets.items():
                handlers[forward] = proxy.socket_forwarder(path)
            listeners = {await anyio.create_unix_listener(path): serve for path, serve in handlers.items()}
            covers = Covers(terms, mounts, scratch)
            new_settings = NewSettings(terms, mounts.protected, egress.refused)
            try:
                async with accepting(listeners), covers.kept():
                    yield Jail(wrap, env | NO_UPDATE_CHECKS, sweep, pause, resume)
            finally:
                if not covers.paused:
                    new_settings.sweep()


def lost_a_mount_point(said: str) -> bool:
    """Another program has removed something, such as its socket, just before it was covered. A new start will do."""
    return any(f"bwrap: Can't {words}" in said for words in ("create file", "find source path", "get type of source"))


async def probe() -> Bubblewrap | str:
    program = find_program("bwrap")
    if program is None:
        return f"bubblewrap is not installed. Install it with `{installing('bubblewrap')}`."
    if problem := await _problem([program, *_TRIAL]):
        return f"bubblewrap cannot run here ({problem}). {remedy(program)}"
    return Bubblewrap(program, Overlays(program))


async def _problem(start: list[str]) -> str:
    try:
        with awake.fail_after(10):
            result = await anyio.run_process([*start, "/bin/sh", "-c", ":"], stdin=subprocess.DEVNULL, check=False)
    except OSError as error:
        return str(error) or "it hangs"
    if not result.returncode:
        return ""
    return one_line(result.stderr.decode(errors="replace"), 200) or "it failed"
