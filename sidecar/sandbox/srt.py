"""The sandbox on macOS, through Anthropic's `srt`. Written from its documentation; never run on a Mac."""

import json
import shlex
import tempfile
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from sidecar.base.jsonio import Json
from sidecar.permissions.hosts import is_loopback, split_host
from sidecar.sandbox.submodules import with_submodules
from sidecar.sandbox.terms import NO_UPDATE_CHECKS, Confinement, Egress, Jail, find_program


@dataclass
class Srt:
    program: str
    name: str = "srt (untested)"
    overlays: None = None

    @asynccontextmanager
    async def confine(self, terms: Confinement, egress: Egress, scratch: Path) -> AsyncIterator[Jail]:
        """`srt` has a proxy of its own, which cannot ask: a host that is not listed is refused."""
        file = scratch / "srt.json"
        file.write_text(json.dumps(settings(await with_submodules(terms), scratch)))
        start = [self.program, "--settings", str(file), "-c"]
        yield Jail(lambda argv, cwd: [*start, shlex.join(argv)], NO_UPDATE_CHECKS)


def settings(terms: Confinement, scratch: Path) -> Json:
    hosts = {split_host(pattern)[0] for pattern in terms.hosts.configured + terms.hosts.provider}
    named = [root / name for root in (*terms.roots, *terms.writable) for name in terms.names_kept_in(root)]
    changeable = (*(terms.roots if terms.access == "write" else ()), *terms.view.private, *terms.writable)
    hidden = [path for path in terms.hidden if not any(path in root.parents for root in terms.roots)]
    seen = () if terms.access == "none" else (*terms.roots, *terms.readable)
    programs = [path for path in terms.programs if any(root in path.parents for root in terms.roots)]
    unwritable = () if terms.access == "write" else terms.roots  # a project may lie in the temporary folder
    return {
        "network": {
            "allowedDomains": sorted(host for host in hosts if "*" not in host.removeprefix("*.") and ":" not in host),
            "deniedDomains": [],
            "allowUnixSockets": _names(terms.granted),
            "allowLocalBinding": any(map(is_loopback, hosts)),
        },
        "filesystem": {
            "denyRead": _names((*terms.hidden, *(root for root in terms.roots if root not in seen))),
            "allowRead": _names((*terms.granted, *seen, *programs, scratch)),
            "allowWrite": _names((*terms.state, Path(tempfile.gettempdir()), *changeable)),
            "denyWrite": _names((*terms.read_only, *terms.own_settings, *named, *hidden, *unwritable)),
        },
    }


def _names(paths: tuple[Path, ...]) -> list[str]:
    return [str(path) for path in paths]


def probe() -> Srt | str:
    program = find_program("srt")
    return Srt(program) if program else "`srt` is not installed. Run `npm install -g @anthropic-ai/sandbox-runtime`."
