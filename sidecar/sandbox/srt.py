"""The sandbox on macOS, through Anthropic's `srt`. It has run on Linux only."""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.jsonio import Json
from sidecar.base.text import listed, one_line
from sidecar.permissions.fence import Fence
from sidecar.permissions.hosts import is_loopback, split_host
from sidecar.sandbox.backend import NO_UPDATE_CHECKS, Confinement, Egress, Jail, find_program
from sidecar.sandbox.mounts import protected_in
from sidecar.sandbox.placeholders import empty_folder, make_state
from sidecar.sandbox.private import PrivateFolders
from sidecar.sandbox.submodules import with_submodules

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
            if sys.platform == "linux":  # there srt covers a missing folder with a file
                for root in terms.open_roots:
                    for name in filter(lambda name: name.endswith("/"), terms.names_kept_in(root)):
                        stack.enter_context(empty_folder(root / name))
            file = scratch / "srt.json"
            temporary = Path(os.path.realpath(folder))
            private = stack.enter_context(closing(PrivateFolders(terms)))
            await anyio.to_thread.run_sync(_fill, private, terms)
            sealed = [Path(*place) for path in private.settings if (place := terms.private_place(path))]
            chosen = settings(await with_submodules(terms), scratch, temporary, [*sealed, *private.never_made])
            file.write_text(json.dumps(chosen))
            start = [self.program, "--settings", str(file), "-c"]
            env = {"CLAUDE_CODE_TMPDIR": str(temporary), "NODE_USE_ENV_PROXY": "1"}  # srt makes the first TMPDIR
            yield Jail(lambda argv, cwd: [*start, shlex.join(argv)], env | _moved_variables(terms) | NO_UPDATE_CHECKS)


def _is_taken(pattern: str) -> bool:
    return bool(_TAKEN.fullmatch(split_host(pattern)[0]))


def _fill(private: PrivateFolders, terms: Confinement) -> None:
    """With no mounts, a private folder has links to what is shown in the user's."""
    private.fill()
    shown = {path: path for path, access in terms.rules.entries.items() if access != "none"}
    for path, target in sorted((terms.links | shown | terms.private | private.settings).items()):
        if (place := terms.private_place(path)) and Path(*place) != target:
            private.make_way(path).symlink_to(target)


def _moved_variables(terms: Confinement) -> dict[str, str]:
    moved = {}
    for name, path in terms.variables.items():
        if path in terms.private:
            moved[name] = str(terms.private[path])
        elif place := terms.private_place(path):
            moved[name] = str(Path(*place))
        else:  # our folder for a state repeats its whole path
            for state in (each for each in terms.private if path in each.parents):
                moved[name] = str(terms.private[state].parents[len(state.relative_to(path).parts) - 1])
    return moved


def settings(terms: Confinement, scratch: Path, temporary: Path, sealed: Sequence[Path] = ()) -> Json:
    """`sealed` are places in the private folders that must not be written."""
    hosts = sorted(set(filter(_is_taken, terms.hosts.configured + terms.hosts.provider)))
    entries = terms.rules.entries
    writable = [path for path, access in entries.items() if access == "write"]
    readable = [path for path, access in entries.items() if access != "none" and path not in terms.all_stand_ins]
    hidden = [path for path, access in entries.items() if access == "none"]
    ours = [*terms.private.values(), temporary]
    above_writable = {parent for path in (*writable, *ours) for parent in path.parents}
    closed = [path for path in entries if path not in writable and path not in above_writable]
    closed = [path for path in closed if path in terms.roots or any(map(path.is_relative_to, writable))]
    named = [root / name for root in (*terms.roots, *terms.fence.writable) for name in terms.names_kept_in(root)]
    return {
        "network": {
            "allowedDomains": hosts,
            "deniedDomains": [],
            "allowUnixSockets": _names((*terms.granted, *terms.hosts.sockets)),
            "allowLocalBinding": terms.listens or any(is_loopback(split_host(each)[0]) for each in hosts),
        },
        "filesystem": {
            "denyRead": _names([*hidden, *(path for path in terms.fence.stand_ins if not terms.hides(path))]),
            "allowRead": _names([*readable, *ours, scratch]),
            "allowWrite": _names([*writable, *ours]),
            "denyWrite": _names([*closed, *named, *protected_in(terms), *sealed]),
        },
        "enableWeakerNetworkIsolation": terms.system_tls,
    }


def _names(paths: Iterable[Path]) -> list[str]:
    return [str(path) for path in dict.fromkeys(paths)]


def probe() -> Srt | str:
    program = find_program("srt")
    install = "`npm install -g @anthropic-ai/sandbox-runtime`"
    if program is None:
        return f"`srt` is not installed. Run {install}."
    with folders.scratch() as folder:
        file = folder / "srt.json"
        file.write_text(json.dumps(settings(Confinement(Fence(()), "none"), folder, folder)))
        try:
            trial = [program, "--settings", str(file), "-c", ":"]
            done = subprocess.run(trial, cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, timeout=30)
            problem = ""
            if done.returncode:
                problem = one_line(done.stderr.decode(errors="replace"), 300) or "it failed"
        except (OSError, subprocess.TimeoutExpired) as error:
            problem = str(error)
    if problem:
        return f"`srt` cannot run here ({problem}). To update it, run {install}."
    return Srt(program)
