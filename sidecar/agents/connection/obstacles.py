"""What we ourselves have put in an agent's way, told from its words, with the config that would clear it."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from sidecar.agents.connection.launch import Launch
from sidecar.agents.spec import AgentSpec
from sidecar.base.text import listed
from sidecar.permissions.hosts import host_matches, is_socket_path, split_host
from sidecar.sandbox.services import sockets_in

REFUSED_FILE = re.compile(
    r"EROFS|EACCES|EPERM|ENOENT|read-only file|permission denied|not permitted|no such file", re.I
)
_PATH = re.compile(r"""(?<![\w/:.])/[^\s'"`:,;)]+""")
_NO_CONNECTION = re.compile(r"ECONNREFUSED|connection ?refused|(?:failed|unable|n.t|not) (?:to )?connect", re.I)
_LOOPBACK = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)\b.{0,30}?(?:[:, ]|port[ =])(\d{4,5})\b""")


def config_line(job: AgentSpec, part: str, field: str, values: list[str]) -> str:
    return json.dumps({"engines": {job.engine: {part: {field: values}}}})


def of_failure(job: AgentSpec, launch: Launch, words: str, *, wants_login: bool) -> Iterator[str]:
    """`words` are all that the agent said as it failed."""
    login, footprint = job.spec.login, job.spec.footprint
    keys = [key for key in launch.withheld if key in words]
    if keys := keys or (launch.withheld if wants_login and not login.all_keys else []):
        line = config_line(job, "login", "keys", [*login.keys, *keys])
        yield f"acp-sidecar withheld {listed(keys)}, as another engine's. To pass that on, add to your config: {line}"
    if not job.sandbox:
        return
    hidden, unwritable = _refused_paths(launch, words)
    if hidden:
        line = config_line(job, "login", "files", [*login.files, *hidden])
        yield f"The sandbox hides {listed(hidden)}. To show that, add to your config: {line}"
    if unwritable:
        line = config_line(job, "footprint", "state", [*footprint.state, *unwritable])
        yield f"The sandbox refused a write in {listed(unwritable)}. To allow it, add to your config: {line}"
    if wants_login and login.keyring and job.sandbox.name == "bubblewrap":
        key = next(iter(login.all_keys), "a key")
        yield f"A login in the desktop's keyring is out of the sandbox's reach; set {key} instead."
    yield from unreachable_services(job, words)


def _refused_paths(launch: Launch, words: str) -> tuple[list[str], list[str]]:
    """Those that are hidden, and the folders that are read-only, as a config would name them."""
    hidden, unwritable, home = list[Path](), list[Path](), Path(os.path.expanduser("~"))
    terms = launch.terms
    if terms is None:
        return [], []
    lines = filter(REFUSED_FILE.search, words.splitlines())
    mentions = [(line, Path(text.rstrip("."))) for line in lines for text in _PATH.findall(line)]
    for line, path in mentions:
        if path in terms.programs or any(map(path.is_relative_to, (*terms.roots, *terms.state, *terms.granted))):
            continue
        if covers := [each for each in terms.hidden if path.is_relative_to(each)]:
            hidden += covers[:1]
        elif re.search(r"EROFS|read-only|mkdir|not permitted", line, re.I) and not terms.is_private(path):
            unwritable.append(_own_folder(path, home))

    def spelled(paths: list[Path]) -> list[str]:
        names = (f"~/{path.relative_to(home)}" if home in path.parents else str(path) for path in paths)
        return list(dict.fromkeys(names))[:5]

    return spelled(hidden), spelled(unwritable)


def _own_folder(path: Path, home: Path) -> Path:
    """The program's own folder around a path: `~/.agent`, or `~/.config/agent`."""
    if home not in path.parents:
        return path.parent if path.suffix else path
    parts = path.relative_to(home).parts
    return home.joinpath(*parts[: {".local": 3, "Library": 3, ".config": 2, ".cache": 2}.get(parts[0], 1)])


def unreachable_services(job: AgentSpec, words: str) -> Iterator[str]:
    if job.sandbox and not job.far and job.policy:  # only this machine's services are known
        yield from map(service_words, refused_services(words[-20_000:], job.policy.hosts))


def refused_services(words: str, allowed: tuple[str, ...]) -> list[str]:
    """Those on this machine to which a command has failed to connect, as `hosts` would name them.

    The sandbox has a loopback of its own and covers each socket, so no such attempt comes to our proxy.
    """
    if not (_NO_CONNECTION.search(words) or REFUSED_FILE.search(words)):
        return []
    named = {Path(text.rstrip(".")) for text in set(_PATH.findall(words))}
    sockets = [path for path in sorted(named) if _is_socket(path)]
    ports = set(map(int, _LOOPBACK.findall(words))) & _listening() if _NO_CONNECTION.search(words) else set()
    known = {os.path.realpath(path) for path in sockets_in(allowed)}
    found = [str(path) for path in sockets if os.path.realpath(path) not in known]
    return found + _not_allowed(ports, allowed)


def possible_services(words: str, allowed: tuple[str, ...]) -> list[str]:
    """All that listen on loopback, if a command was refused a connection and does not say which, as in Python."""
    return _not_allowed(_listening(), allowed) if _NO_CONNECTION.search(words) and not _LOOPBACK.search(words) else []


def service_words(service: str) -> str:
    fix = f'To allow it, add "{service}" to children.access.hosts, or run `acp-sidecar init`.'
    return f"The service on {service} is out of the sandbox's reach. {fix}"


def _not_allowed(ports: set[int], allowed: tuple[str, ...]) -> list[str]:
    patterns = [each for each in allowed if not is_socket_path(each) and split_host(each)[1]]
    refused = (port for port in sorted(ports) if not any(host_matches(each, "localhost", port) for each in patterns))
    return [f"localhost:{port}" for port in refused]


def _is_socket(path: Path) -> bool:
    with suppress(OSError, ValueError):
        return path.is_socket()
    return False


def _listening() -> set[int]:
    ports = set()
    for table in ("tcp", "tcp6"):
        with suppress(OSError):
            rows = map(str.split, Path("/proc/net", table).read_text().splitlines()[1:])
            ports |= {int(row[1].rpartition(":")[2], 16) for row in rows if row[3] == "0A"}
    return ports
