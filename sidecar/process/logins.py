"""Keeps the copies of an engine's login in step with the user's own files, while a child has them.

Usage: python -m sidecar.process.logins LOAN

A refresh token may work only once, so a child's refresh must reach the user at once, and theirs the child. This runs
as a process of its own until its input ends, so that it outlives a sidecar that is killed. Only tokens come back:
the rest of a login can name servers and commands. It prints an empty line whenever a login has changed.
"""

import base64
import json
import math
import os
import re
import select
import sys
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypedDict

from sidecar.base.files import read_file, remove_entry, replace_file

LARGEST = 1 << 20
_POLL_S = 0.1
_AFTER_A_KILL_S = 1.0
"""For which the child's processes may still run."""
_REFRESHED_EARLY_S = 300
_LATEST_SECOND = 1e11
"""A later time is in milliseconds."""
_EXPIRY_KEY = re.compile(r"(?i)expir(?:es|y)_?(?:at|date)?")
_TOKEN_KEY = re.compile(r"(?i)(?:token|^access|^refresh|^jwt|^session)$")
_TIME_KEY = re.compile(r"(?i)expir|last_?refresh|scopes?$|token_?type")
_NO_TOKEN = re.compile(r"[^\x21-\x7e]|://|^$")
Leaves = dict[tuple[str, ...], Any]


class Copy(TypedDict):
    original: str
    folder: str
    name: str
    """Of the copy, in `folder`."""
    given: str
    """What the copy and the original last had in common, as Latin-1."""
    left_out: list[str]
    """The keys of the original that the copy lacks."""
    may_be_bare: bool
    """It is known to be a login, so it may hold a token and nothing else."""


def _leaves(value: Any, way: tuple[str, ...] = ()) -> Leaves:
    if not isinstance(value, dict):
        return {way: value}
    return {leaf: each for key, item in value.items() for leaf, each in _leaves(item, (*way, key)).items()}


def _is_token(value: Any) -> bool:
    return isinstance(value, str) and not _NO_TOKEN.search(value)


def _refreshed_leaves(old: Leaves, new: Leaves) -> Leaves:
    """Nothing unless a token has changed."""
    objects = {way[:-1] for way in old}
    changed = {way: value for way, value in new.items() if way and way[:-1] in objects and old.get(way) != value}
    tokens = {way: value for way, value in changed.items() if _TOKEN_KEY.search(way[-1]) and _is_token(value)}
    if tokens.keys().isdisjoint(old):
        return {}
    meta = {way: value for way, value in changed.items() if _TIME_KEY.search(way[-1]) or type(value) in (int, float)}
    return tokens | {way: value for way, value in meta.items() if "{" not in json.dumps(value)}


def without(login: bytes, keys: Collection[str]) -> bytes:
    """The login less these keys at its top."""
    with suppress(ValueError, RecursionError):
        content = json.loads(login)
        if isinstance(content, dict) and not content.keys().isdisjoint(keys):
            return json.dumps({key: value for key, value in content.items() if key not in keys}, indent=2).encode()
    return login


def _expiry(key: str, value: Any) -> float:
    """When a token ends, in seconds, if this entry of a login says so."""
    if type(value) in (int, float) and _EXPIRY_KEY.fullmatch(key):
        return float(value / 1000 if value > _LATEST_SECOND else value)
    if isinstance(value, str) and key.startswith("access"):
        with suppress(ValueError, LookupError, TypeError):
            claims = json.loads(base64.urlsafe_b64decode(value.split(".")[1] + "=="))
            return float(claims["exp"])
    return math.inf


def is_due(login: bytes) -> bool:
    """Whether an agent that starts now is likely to refresh a token of this login."""
    try:
        leaves = _leaves(json.loads(login))
    except (ValueError, RecursionError):
        return False
    refreshable = {way[:-1] for way in leaves if way and way[-1].startswith("refresh")}
    expiries = (_expiry(way[-1], value) for way, value in leaves.items() if way[:-1] in refreshable)
    return min(expiries, default=math.inf) < time.time() + _REFRESHED_EARLY_S


def with_refresh(users: bytes, given: bytes, childs: bytes, *, may_be_bare: bool) -> bytes:
    """The user's login with the child's new tokens, unless the user's own have changed since it was given."""
    try:
        old = _leaves(json.loads(given))
    except ValueError:
        is_bare = may_be_bare and all(_is_token(each.strip().decode("latin-1")) for each in (given, childs))
        return childs if is_bare and users == given else users
    try:
        merged = json.loads(users)
        refreshed = _refreshed_leaves(old, _leaves(json.loads(childs)))
    except (ValueError, RecursionError):
        return users
    present = _leaves(merged)
    if not refreshed or any(present.get(way) != old.get(way) for way in refreshed):
        return users
    for way, value in refreshed.items():
        holder = merged
        for key in way[:-1]:
            holder = holder[key]
        holder[way[-1]] = value
    return json.dumps(merged, indent=2).encode()


@contextmanager
def locked(path: Path, *, wait: bool = True) -> Iterator[int]:
    """A folder itself is the lock, so that the user's gains no file. Raises BlockingIOError unless it may `wait`."""
    assert sys.platform != "win32"
    import fcntl

    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


def _synchronise(copy: Copy) -> bool:
    """Whether anything has changed."""
    original = Path(os.path.realpath(copy["original"]))
    folder = Path(copy["folder"])
    given = copy["given"].encode("latin-1")
    childs = read_file(folder, copy["name"], LARGEST)
    if childs == given == without(original.read_bytes(), copy["left_out"]):
        return False
    with locked(original.parent):
        users = original.read_bytes()
        merged = with_refresh(users, given, childs, may_be_bare=copy["may_be_bare"])
        if merged != users:
            replace_file(original.parent, original.name, merged, keep_times=False)
    merged = without(merged, copy["left_out"])
    if merged == given:
        return False
    if childs == read_file(folder, copy["name"], LARGEST):  # else the child has refreshed again, and that is next
        replace_file(folder, copy["name"], merged, keep_times=False)
    copy["given"] = merged.decode("latin-1")
    return True


def _step(loan: Path, copies: list[Copy]) -> bool:
    """Whether anything has changed."""
    has_changed = False
    for copy in copies:
        with suppress(OSError):  # a login may be gone, on either side
            if _synchronise(copy):
                has_changed = True
                replace_file(loan, "copies.json", json.dumps(copies).encode())
    return has_changed


def _end(loan: Path, copies: list[Copy]) -> None:
    _step(loan, copies)
    for copy in copies:
        with suppress(OSError):
            remove_entry(Path(copy["folder"]), copy["name"])
    remove_entry(loan.parent, loan.name)


def recover(loans: Path) -> None:
    """End the loans whose process was killed too."""
    for file in loans.glob("*/copies.json"):
        with suppress(OSError, ValueError), locked(file.parent, wait=False):
            _end(file.parent, json.loads(file.read_bytes()))


def main(loan: Path) -> None:
    """It has inherited the lock on the loan's folder."""
    copies = json.loads((loan / "copies.json").read_bytes())
    while not select.select([0], [], [], _POLL_S)[0]:
        if _step(loan, copies):
            with suppress(OSError):  # the sidecar has been killed
                os.write(1, b"\n")
    if not os.read(0, 1):
        _step(loan, copies)
        time.sleep(_AFTER_A_KILL_S)
    _end(loan, copies)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
