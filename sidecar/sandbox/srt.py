"""The sandbox on macOS, through Anthropic's `srt`. It has run on Linux only."""

import json
import os
import platform
import re
import shlex
import subprocess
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
from sidecar.sandbox.caches import WRITTEN_AT_EACH_RUN, cache_paths
from sidecar.sandbox.mounts import protected_in
from sidecar.sandbox.placeholders import empty_folder, make_state
from sidecar.sandbox.private import PrivateFolders
from sidecar.sandbox.submodules import with_submodules

_TAKEN = re.compile(r"localhost|[\da-f]*:[\da-f:.]+|(\*\.)?[\w-]+(\.[\w-]+)+")
"""At any other host, srt would refuse to start."""
_ALWAYS_WRITABLE = (Path("/tmp/claude"), Path("/private/tmp/claude"))
"""By srt's own default. The user's Claude Code keeps files there."""
_MARKS = "ended"
_CACHES = "caches"
"""Both in the scratch folder."""
_OUTSIDE = """
mark=$1 start=$2 search=$3 home=$4; shift 4
export ACP_SIDECAR_PATH="$PATH" ACP_SIDECAR_HOME="$HOME"
export ACP_SIDECAR_NODE_PATH="$NODE_PATH" ACP_SIDECAR_NODE_OPTIONS="$NODE_OPTIONS"
unset NODE_PATH NODE_OPTIONS
trap : INT TERM
cd "$start" && PATH=$search HOME=$home "$@" || exit
[ -e "$mark" ] || exit 143
"""
"""srt runs unconfined, so the variables that can lead to a child's files are set aside for it.

It exits with 0 also when its command ends by SIGINT or SIGTERM, so only a mark from inside proves a success.
"""
_INSIDE = """
mark=$1 start=$2; shift 2
export PATH="$ACP_SIDECAR_PATH" HOME="$ACP_SIDECAR_HOME"
[ -z "$ACP_SIDECAR_NODE_PATH" ] || export NODE_PATH="$ACP_SIDECAR_NODE_PATH"
[ -z "$ACP_SIDECAR_NODE_OPTIONS" ] || export NODE_OPTIONS="$ACP_SIDECAR_NODE_OPTIONS"
unset ACP_SIDECAR_PATH ACP_SIDECAR_HOME ACP_SIDECAR_NODE_PATH ACP_SIDECAR_NODE_OPTIONS
export NO_PROXY=localhost,127.0.0.1,::1 no_proxy=localhost,127.0.0.1,::1
trap : INT TERM
cd "$start" && /usr/bin/env -- "$@" && : >"$mark"
"""
"""srt's own NO_PROXY has the private addresses, which could then not be reached even if they are allowed."""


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
            if platform.system() == "Linux":  # there srt covers a missing folder with a file
                for root in terms.open_roots:
                    for name in filter(lambda name: name.endswith("/"), terms.names_kept_in(root)):
                        stack.enter_context(empty_folder(root / name))
            file = scratch / "srt.json"
            temporary = Path(os.path.realpath(folder))
            private = stack.enter_context(closing(PrivateFolders(terms)))
            await anyio.to_thread.run_sync(_fill, private, terms)
            sealed = [Path(*place) for path in private.settings if (place := terms.private_place(path))]
            empty = scratch / "empty"
            for each in (empty, scratch / _MARKS, scratch / _CACHES):
                each.mkdir(exist_ok=True)
            chosen = settings(await with_submodules(terms), scratch, temporary, [*sealed, *private.never_made])
            file.write_text(json.dumps(chosen))
            # srt forbids writing such names as `.vscode` and `.git/config` below the folder in which it starts.
            start = next((root for root in terms.open_roots if not terms.is_private(root)), empty)
            search = _path_outside(terms)

            def wrap(argv: list[str], cwd: Path) -> list[str]:
                mark = str(scratch / _MARKS / os.urandom(8).hex())
                inside = shlex.join(["exec", "/bin/sh", "-c", _INSIDE, "sh", mark, str(cwd), *argv])
                srt = [self.program, "--settings", str(file), "-c", inside]
                return ["/bin/sh", "-c", _OUTSIDE, "sh", mark, str(start), search, str(empty), *srt]

            env = {"CLAUDE_CODE_TMPDIR": str(temporary), "NODE_USE_ENV_PROXY": "1"}  # srt makes the first TMPDIR
            env["TMPPREFIX"] = str(temporary / "zsh")  # for here-documents
            yield Jail(wrap, env | _moved_variables(terms) | _own_caches(terms, scratch / _CACHES) | NO_UPDATE_CHECKS)


def _path_outside(terms: Confinement) -> str:
    folders = filter(os.path.isabs, os.get_exec_path())
    return os.pathsep.join(each for each in folders if not _may_write(terms, each))


def _may_write(terms: Confinement, path: str | Path) -> bool:
    """Also where it leads through a link that could be replaced."""
    steps = [*terms.view.links_to([Path(path)]), terms.view.real(path)]
    return any(terms.rules.covering(step)[1] == "write" for step in steps)


def _own_caches(terms: Confinement, folder: Path) -> dict[str, str]:
    """In the place of each one that the policy does not let it write."""
    writable = {path.name for path in cache_paths() if _may_write(terms, path)}
    own = {}
    for name, usual in WRITTEN_AT_EACH_RUN.items():
        named = os.environ.get(name, "")
        if not (_may_write(terms, named) if os.path.isabs(named) else usual in writable):
            own[name] = str(folder / name)
    target = os.environ.get("CARGO_TARGET_DIR", "")
    is_copied = any(map(terms.view.real(target).is_relative_to, terms.fence.copied))
    if os.path.isabs(target) and not (is_copied or _may_write(terms, target)):
        own["CARGO_TARGET_DIR"] = str(folder / "target")
    return own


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
    links = [path for path in terms.links if terms.rules.covering(path)[1] == "none" and not terms.hides(path)]
    hidden = [path for path, access in entries.items() if access == "none"]
    ours = [*terms.private.values(), temporary, scratch / _MARKS, scratch / _CACHES]
    above_writable = {parent for path in (*writable, *ours) for parent in path.parents}
    closed = [path for path in entries if path not in writable and path not in above_writable]
    closed = [path for path in closed if path in terms.roots or any(map(path.is_relative_to, writable))]
    named = [root / name for root in (*terms.roots, *terms.fence.writable) for name in terms.names_kept_in(root)]
    closed += [path for path in _ALWAYS_WRITABLE if path not in above_writable and path not in writable]
    given = [path for path in sorted(scratch.iterdir()) if path not in above_writable]
    sockets = [*terms.granted, *terms.hosts.sockets]
    if terms.runs_commands:
        sockets += [temporary, *terms.view.private]
    has_local_host = any(is_loopback(split_host(each)[0]) for each in hosts)
    return {
        "network": {
            "allowedDomains": hosts,
            "deniedDomains": [],
            "allowUnixSockets": _names(sockets),
            "allowLocalBinding": terms.listens or terms.runs_commands or has_local_host,
        },
        "filesystem": {
            "denyRead": _names([*hidden, *(path for path in terms.fence.stand_ins if not terms.hides(path))]),
            "allowRead": _names([*readable, *links, *ours, *given]),
            "allowWrite": _names([*writable, *ours]),
            "denyWrite": _names([*closed, *named, *protected_in(terms), *sealed]),
        },
        "enableWeakerNetworkIsolation": terms.system_tls,
        "allowPty": terms.runs_commands,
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
