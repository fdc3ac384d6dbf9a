"""The folders that hold people's own files, which a child sees only where its work needs that."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

_OF_PEOPLE = ("/home", "/root", "/Users", "/mnt", "/media", "/Volumes")
_OF_THE_SYSTEM = frozenset(
    {"bin", "boot", "dev", "etc", "gnu", "lib", "lib32", "lib64", "nix", "opt", "proc", "run", "sbin", "snap", "sys"}
    | {"tmp", "usr", "var", "private", "System", "Library", "Applications"}
)
_PARTS_OF_A_HOME = (".cache", ".config", ".local", ".local/share", ".local/state", ".cargo", ".npm", ".m2", ".gradle")
HOME_VARIABLES = (
    *("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME"),
    *("CARGO_HOME", "GRADLE_USER_HOME", "GOPATH", "npm_config_cache"),
)
_UIDS_OF_PEOPLE = range(1000, 60_000)


def home_of(variables: Mapping[str, str]) -> Path:
    return Path(variables.get("HOME") or os.path.expanduser("~"))


def own_homes(variables: Mapping[str, str]) -> list[Path]:
    """The user's home folder, and the parts of it that they keep elsewhere, as they are spelled."""
    home = home_of(variables)
    named = [Path(value) for name in HOME_VARIABLES if os.path.isabs(value := variables.get(name, ""))]
    moved = [home / name for name in _PARTS_OF_A_HOME if os.path.islink(home / name)]
    return [path for path in dict.fromkeys([home, *named, *moved]) if os.path.isdir(path) and _can_be_a_home(path)]


def _can_be_a_home(path: Path) -> bool:
    parts = path.resolve().parts[1:]
    return bool(parts) and not (parts[0] in _OF_THE_SYSTEM and parts[1:] in ((), ("local",), ("share",), ("tmp",)))


def outermost(paths: Iterable[Path]) -> list[Path]:
    found = set(paths)
    return sorted(path for path in found if found.isdisjoint(path.parents))


def personal_folders() -> list[Path]:
    """Everybody's homes, and the disks that are mounted beside the system's."""
    homes = [Path(os.path.realpath(path)) for path in (*_OF_PEOPLE, *_homes_of_accounts())]
    disks = [path for path in _mount_points() if path.parts[1:] and path.parts[1] not in _OF_THE_SYSTEM]
    return [path for path in outermost(filter(_can_be_a_home, homes + disks)) if os.path.isdir(path)]


def _homes_of_accounts() -> Iterator[str]:
    """From the file alone: a directory service can take minutes to list its accounts."""
    with suppress(OSError):
        for uid, home in re.findall(r"(?m)^[^:\n]*:[^:]*:(\d+):[^:]*:[^:]*:(/[^:]*):", _text_of("/etc/passwd")):
            if int(uid) in _UIDS_OF_PEOPLE:
                yield home


def _mount_points() -> Iterator[Path]:
    with suppress(OSError):
        for row in _text_of("/proc/self/mountinfo").splitlines():
            yield Path(re.sub(r"\\([0-7]{3})", lambda found: chr(int(found[1], 8)), row.split()[4]))


def _text_of(file: str) -> str:
    return os.fsdecode(Path(file).read_bytes())
