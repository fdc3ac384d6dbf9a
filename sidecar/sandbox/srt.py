"""The sandbox on macOS, through Anthropic's `srt`. It has run on Linux only."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sidecar.base import folders
from sidecar.base.jsonio import Json
from sidecar.base.text import listed, one_line
from sidecar.permissions.hosts import is_loopback, split_host
from sidecar.sandbox.placeholders import empty_folder, make_state
from sidecar.sandbox.submodules import with_submodules
from sidecar.sandbox.terms import NO_UPDATE_CHECKS, Confinement, Egress, Jail, find_program

_TAKEN = re.compile(r"localhost|[\da-f]*:[\da-f:.]+|(\*\.)?[\w-]+(\.[\w-]+)+")
"""At any other host, srt would refuse to start."""


@dataclass
class Srt:
    program: str
    name: str = "srt (untested on macOS)"
    overlays: None = None

    async def nests(self) -> bool:
        return False

    @asynccontextmanager
    async def confine(self, terms: Confinement, egress: Egress, scratch: Path) -> AsyncIterator[Jail]:
        """`srt` has a proxy of its own, which cannot ask: a host that is not listed is refused."""
        make_state(terms)
        if left_out := [each for each in terms.hosts.configured if not _is_taken(each)]:
            egress.refused(f"srt cannot allow {listed(left_out)}. Use an address, or a name with a dot in it.")
        with tempfile.TemporaryDirectory(prefix="acp-", ignore_cleanup_errors=True) as folder, ExitStack() as stack:
            for root in (
                terms.open_roots if sys.platform == "linux" else ()
            ):  # there it covers a missing one with a file
                for name in filter(lambda name: name.endswith("/"), terms.names_kept_in(root)):
                    stack.enter_context(empty_folder(root / name))
            file, temporary = scratch / "srt.json", Path(os.path.realpath(folder))
            file.write_text(json.dumps(settings(await with_submodules(terms), scratch, temporary)))
            start = [self.program, "--settings", str(file), "-c"]
            env = {"CLAUDE_CODE_TMPDIR": str(temporary), "NODE_USE_ENV_PROXY": "1"}  # srt makes the first TMPDIR
            yield Jail(lambda argv, cwd: [*start, shlex.join(argv)], env | NO_UPDATE_CHECKS)


def _is_taken(pattern: str) -> bool:
    return bool(_TAKEN.fullmatch(split_host(pattern)[0]))


def settings(terms: Confinement, scratch: Path, temporary: Path) -> Json:
    hosts = sorted(set(filter(_is_taken, terms.hosts.configured + terms.hosts.provider)))
    named = [root / name for root in (*terms.roots, *terms.writable) for name in terms.names_kept_in(root)]
    changeable = (*(terms.roots if terms.access == "write" else ()), *terms.view.private, *terms.writable)
    hidden = [path for path in terms.hidden if not any(path in each.parents for each in (*terms.roots, *terms.state))]
    seen = () if terms.access == "none" else (*terms.roots, *terms.readable)
    programs = [path for path in terms.programs if any(root in path.parents for root in terms.roots)]
    unwritable = () if terms.access == "write" else terms.roots
    return {
        "network": {
            "allowedDomains": hosts,
            "deniedDomains": [],
            "allowUnixSockets": _names((*terms.granted, *terms.hosts.sockets)),
            "allowLocalBinding": terms.listens or any(is_loopback(split_host(each)[0]) for each in hosts),
        },
        "filesystem": {
            "denyRead": _names((*terms.hidden, *(root for root in terms.roots if root not in seen))),
            "allowRead": _names((*terms.granted, *seen, *programs, scratch)),
            "allowWrite": _names((*terms.state, temporary, *changeable)),
            "denyWrite": _names((*terms.read_only, *terms.own_settings, *named, *hidden, *unwritable)),
        },
        "enableWeakerNetworkIsolation": terms.system_tls,
    }


def _names(paths: tuple[Path, ...]) -> list[str]:
    return [str(path) for path in paths]


def probe() -> Srt | str:
    program, install = find_program("srt"), "`npm install -g @anthropic-ai/sandbox-runtime`"
    if program is None:
        return f"`srt` is not installed. Run {install}."
    with folders.scratch() as folder:
        file = folder / "srt.json"
        file.write_text(json.dumps(settings(Confinement((), "none"), folder, folder)))
        try:
            trial = [program, "--settings", str(file), "-c", ":"]
            done = subprocess.run(trial, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
            problem = one_line(done.stderr.decode(errors="replace"), 300) or "it failed" if done.returncode else ""
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
    return f"`srt` cannot run here ({problem}). To update it, run {install}." if problem else Srt(program)
