"""What we ourselves have put in an agent's way, told from its words, with the config that would clear it."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from sidecar.base import folders
from sidecar.base.text import listed
from sidecar.environments.command import Lack
from sidecar.environments.local.launching.launch import Launch
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.permissions.hosts import host_matches, is_socket_path, split_host
from sidecar.sandbox import Confinement
from sidecar.sandbox.services import sockets_in

REFUSED_FILE = re.compile(
    r"EROFS|EACCES|EPERM|ENOENT|read-only file|permission denied|not permitted|no such file", re.I
)
_MISSING = re.compile(
    r"not found|not exist|n.t (?:open|find|read|load|access)|not (?:open|find|read|load)|missing", re.I
)
_PATH = re.compile(r"""(?<![\w/:.])~?/[^\s'"`:,;)]+""")
_NO_CONNECTION = re.compile(r"ECONNREFUSED|connection ?refused|(?:failed|unable|n.t|not) (?:to )?connect", re.I)
_LOOPBACK = re.compile(r"""(?:localhost|127\.0\.0\.1|::1)\b.{0,30}?(?:[:, ]|port[ =])(\d{4,5})\b""")


def config_line(spec: LocalSpec, part: str, field: str, values: list[str]) -> str:
    return json.dumps({"engines": {spec.engine_name: {part: {field: values}}}})


def of_failure(spec: LocalSpec, launch: Launch, words: str, *, wants_login: bool) -> Iterator[str]:
    """`words` are all that the agent said as it failed."""
    login = spec.engine.login
    footprint = spec.engine.footprint
    keys = _named(launch.withheld, words)
    if keys := keys or (launch.withheld if wants_login and not login.all_keys else []):
        line = config_line(spec, "login", "keys", [*login.keys, *keys])
        yield f"acp-sidecar withheld {listed(keys)}, as a secret. If that is its login, add to your config: {line}"
    if not spec.sandbox:
        return
    hidden, unwritable = _refused_paths(launch, words)
    state = [each for each in hidden if launch.terms and _is_in_state(launch.terms, each)]
    if state:
        line = config_line(spec, "login", "saved", [*login.saved, *state])
        yield f"A child's own state lacks {listed(state)}. To lend it that, add to your config: {line}"
    if hidden := [each for each in hidden if each not in state]:
        line = config_line(spec, "login", "files", [*login.files, *hidden])
        yield f"The sandbox hides {listed(hidden)}. To show that, add to your config: {line}"
    if unwritable:
        line = config_line(spec, "footprint", "state", [*footprint.state, *unwritable])
        yield f"The sandbox refused a write in {listed(unwritable)}. To allow it, add to your config: {line}"
    if wants_login and login.keyring:
        key = next(iter(login.all_keys), "a key")
        yield f"A login in the desktop's keyring is out of the sandbox's reach; set {key} instead."
    yield from unreachable_services(spec, words)


def lacked(launch: Launch, output: str, replaced: Mapping[str, str]) -> list[Lack]:
    """As far as a failed command's output tells. `replaced` is as a fence's. It blocks."""
    output = output[-50_000:]
    names = _named([*launch.withheld, *replaced], output)
    names += [name for name, stand_in in replaced.items() if len(stand_in) >= 8 and stand_in in output]
    found = [Lack("env", name) for name in dict.fromkeys(names)][:5]
    return found + [Lack("readable", path) for path in _refused_paths(launch, output)[0]]


def _named(names: Iterable[str], words: str) -> list[str]:
    return [name for name in names if name in words and re.search(rf"(?<!\w){re.escape(name)}(?!\w)", words)]


def _is_in_state(terms: Confinement, spelled: str) -> bool:
    path = Path(os.path.expanduser(spelled))
    return any(folder in path.parents and folder not in terms.personal for folder in terms.private)


def _refused_paths(launch: Launch, words: str) -> tuple[list[str], list[str]]:
    """Those that exist but are hidden, and the folders that are read-only, as a config would name them."""
    hidden: list[Path] = []
    unwritable: list[Path] = []
    home = Path(os.path.expanduser("~"))
    terms = launch.terms
    if terms is None:
        return [], []
    ours = (*terms.roots, folders.state_folder(), folders.scratch_root())
    lines = [line for line in words.splitlines() if REFUSED_FILE.search(line) or _MISSING.search(line)]
    mentions = {Path(os.path.expanduser(text.rstrip("."))): line for line in lines for text in _PATH.findall(line)}
    for path, line in list(mentions.items())[:200]:
        if path in terms.programs or any(map(path.is_relative_to, (*ours, *terms.shared))):
            continue
        if terms.hides(path) and not any(map(path.is_relative_to, terms.granted)):
            is_missed = os.path.exists(path) and not _is_socket(path) and not _holds_what_it_has(terms, path)
            if is_missed:
                hidden.append(path)
        elif re.search(r"EROFS|read-only|mkdir|not permitted", line, re.I) and not terms.is_private(path):
            unwritable.append(_own_folder(path, home))

    def spelled(paths: list[Path]) -> list[str]:
        names = (f"~/{path.relative_to(home)}" if home in path.parents else str(path) for path in paths)
        return list(dict.fromkeys(names))[:5]

    return spelled(hidden), spelled(unwritable)


def _holds_what_it_has(terms: Confinement, path: Path) -> bool:
    has = (*terms.private, *terms.roots, *terms.own_settings, *terms.all_stand_ins)
    return any(each.is_relative_to(path) for each in has)


def _own_folder(path: Path, home: Path) -> Path:
    """The program's own folder around a path: `~/.agent`, or `~/.config/agent`."""
    if home not in path.parents:
        return path.parent if path.suffix else path
    parts = path.relative_to(home).parts
    return home.joinpath(*parts[: {".local": 3, "Library": 3, ".config": 2, ".cache": 2}.get(parts[0], 1)])


def of_command(spec: LocalSpec, launch: Launch, output: str, *, has_failed: bool) -> Iterator[str]:
    """What one of an agent's commands was kept from. Many engines report a command's failure only in its output."""
    yield from unreachable_services(spec, output)
    if not spec.is_lead:
        yield from (
            each.words for each in lacked(launch, output, spec.fence.replaced) if has_failed or each.key == "readable"
        )


def unreachable_services(spec: LocalSpec, words: str) -> Iterator[str]:
    if spec.sandbox and spec.policy:
        yield from map(service_words, refused_services(words[-20_000:], spec.policy.hosts))


def refused_services(words: str, allowed: tuple[str, ...]) -> list[str]:
    """Those on this machine to which a command has failed to connect, as `hosts` would name them.

    The sandbox has a loopback of its own and covers each socket, so no such attempt comes to our proxy.
    """
    if not (_NO_CONNECTION.search(words) or REFUSED_FILE.search(words)):
        return []
    named = {Path(text.rstrip(".")) for text in set(_PATH.findall(words))}
    sockets = [path for path in sorted(named) if _is_socket(path)]
    ports = set()
    if _NO_CONNECTION.search(words):
        ports = set(map(int, _LOOPBACK.findall(words))) & _listening()
    known = {os.path.realpath(path) for path in sockets_in(allowed)}
    found = [str(path) for path in sockets if os.path.realpath(path) not in known]
    return found + _not_allowed(ports, allowed)


def possible_services(words: str, allowed: tuple[str, ...]) -> list[str]:
    """All that listen on loopback, if a command was refused a connection and does not say which, as in Python."""
    if _NO_CONNECTION.search(words) and not _LOOPBACK.search(words):
        return _not_allowed(_listening(), allowed)
    return []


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
