"""Lending an engine's login to a child that has a state folder of its own."""

import hashlib
import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path

import anyio
from anyio.abc import Process, TaskGroup, TaskStatus

from sidecar.base import folders, redact
from sidecar.base.files import cleared, remove_entry
from sidecar.base.tasks import task_group
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.protected import expand_paths
from sidecar.environments.local.launching.settings_for_child import secrets_in_login
from sidecar.process import logins
from sidecar.sandbox import Confinement

_NO_LOGIN = re.compile(r"(?i)history|session|conversation|chat|memory|\.(?:log|jsonl|db|sqlite\d?|lock)\b")
_TURN_S = 30
"""For which one child keeps the others waiting, at most. Its expired login may be one that it does not use."""
_POLL_S = 0.05


def saved_logins(
    engine: AcpEngineSpec, env: Mapping[str, str], state: Iterable[Path], of_providers: Iterable[Path]
) -> dict[Path, bool]:
    """The files in its state that it needs from the user's, each with whether it is known to be a login."""
    named = expand_paths([*engine.login.saved, *engine.login.files], env)
    unknown = list(of_providers)
    if "saved" not in engine.login.model_fields_set:
        unknown += state
    guessed = [file for folder in unknown for file in _entries(folder) if not _NO_LOGIN.search(file.name)]
    missing = [file for file in expand_paths(engine.login.saved, env) if not os.path.lexists(file)]
    found = dict.fromkeys(guessed, False) | dict.fromkeys(named, True)
    return {file: known for file, known in found.items() if _is_small_file(file) or file in missing}


def _is_small_file(file: Path) -> bool:
    return os.path.isfile(file) and file.stat().st_size <= logins.LARGEST


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from sorted(folder.iterdir())


def recover_logins() -> None:
    if sys.platform != "win32":
        logins.recover(folders.scratch_root() / "logins")


def remember_logins(engine: AcpEngineSpec, env: Mapping[str, str], of_providers: Iterable[Path]) -> None:
    """Have the secrets of the engine's own login masked from now on. It blocks."""
    files = expand_paths([*engine.login.saved, *engine.footprint.base_url_files], env)
    for path in of_providers:
        files += [path, *_entries(path)]
    _remember(file for file in files if not _NO_LOGIN.search(file.name))


def _remember(files: Iterable[Path]) -> None:
    redact.remember(secret for file in filter(_is_small_file, files) for secret in secrets_in_login(file))


def _places(files: Iterable[Path], terms: Confinement) -> dict[Path, tuple[Path, Path]]:
    """Where the child has its own of each file: the folder of ours, and the way from there."""
    places = {}
    for file in files:
        place = terms.private_place(terms.view.real(file.parent) / file.name)
        if place and file not in terms.own_settings and terms.hides(file):
            places[file] = place
    return places


def _remove(places: Iterable[tuple[Path, Path]]) -> None:
    for place in places:
        with suppress(OSError):
            remove_entry(*place)


def _copy(file: Path, place: tuple[Path, Path], left_out: Collection[str], *, is_known: bool) -> logins.Copy:
    data = logins.without(file.read_bytes(), left_out)
    place[0].mkdir(mode=0o700, parents=True, exist_ok=True)
    copy = cleared(*place)
    copy.touch(0o600)
    copy.write_bytes(data)
    return logins.Copy(
        original=str(file),
        folder=str(place[0]),
        name=str(place[1]),
        given=data.decode("latin-1"),
        left_out=list(left_out),
        may_be_bare=is_known,
    )


def _loans_folder() -> Path:
    folder = folders.private_root() / "logins"
    folder.mkdir(exist_ok=True)
    return folder


@asynccontextmanager
async def lent(
    files: Mapping[Path, bool],
    terms: Confinement,
    left_out: Collection[str] = (),
    at_work: Callable[[], bool] = lambda: True,
    is_stopped: Callable[[], bool] = lambda: False,
) -> AsyncIterator[None]:
    """Leave the block after the agent's processes have ended. `at_work` tells that it has reached its model."""
    places = _places(files, terms)
    present = [file for file in places if _is_small_file(file)]
    async with AsyncExitStack() as stack:
        # An engine may save a key as its login, which would be kept with the record and outlive the user's own.
        stack.callback(_remove, [place for file, place in places.items() if file not in present])
        if present:
            tasks = await stack.enter_async_context(task_group())
            stack.callback(tasks.cancel_scope.cancel)
            await _take_turn(present, left_out, at_work, is_stopped, tasks)
            copies = [_copy(file, places[file], left_out, is_known=files[file]) for file in present]
            process = await stack.enter_async_context(_kept_in_step(copies))
            tasks.start_soon(_remember_changes, process, present)
        yield


async def _take_turn(
    files: list[Path],
    left_out: Collection[str],
    at_work: Callable[[], bool],
    is_stopped: Callable[[], bool],
    tasks: TaskGroup,
) -> None:
    """Of the children that start with an expired login, one refreshes it while the others wait.

    A refresh token may work only once, and a provider that sees one twice may end the whole login.
    """

    def is_due() -> bool:
        with suppress(OSError):
            return any(logins.is_due(logins.without(file.read_bytes(), left_out)) for file in files)
        return False

    async def hold(lock: Path, *, task_status: TaskStatus[None]) -> None:
        with logins.locked(lock, wait=False), anyio.move_on_after(_TURN_S):
            task_status.started()
            while is_due() and not at_work():
                await anyio.sleep(_POLL_S)

    if not is_due():
        return
    lock = _loans_folder() / f"{hashlib.sha256(bytes(files[0].resolve())).hexdigest()[:16]}.lock"
    lock.touch()
    with suppress(BlockingIOError):
        await tasks.start(hold, lock)
        return
    with anyio.move_on_after(_TURN_S):
        while _is_locked(lock) and not is_stopped():
            await anyio.sleep(_POLL_S)


def _is_locked(lock: Path) -> bool:
    with suppress(BlockingIOError), logins.locked(lock, wait=False):
        return False
    return True


async def _remember_changes(process: Process, files: list[Path]) -> None:
    assert process.stdout
    _remember(files)
    with suppress(anyio.ClosedResourceError):
        async for _ in process.stdout:
            _remember(files)


@asynccontextmanager
async def _kept_in_step(copies: list[logins.Copy]) -> AsyncIterator[Process]:
    loan = Path(tempfile.mkdtemp(dir=_loans_folder()))
    with logins.locked(loan) as lock, anyio.CancelScope(shield=True):
        (loan / "copies.json").write_text(json.dumps(copies))
        process = await anyio.open_process(
            [sys.executable, "-Pm", logins.__name__, str(loan)],
            stderr=subprocess.DEVNULL,
            cwd=os.sep,
            start_new_session=True,
            pass_fds=[lock],
        )
    try:
        yield process
    finally:
        assert process.stdin
        with anyio.CancelScope(shield=True):
            with suppress(OSError, anyio.BrokenResourceError):
                await process.stdin.send(b"\n")
            await process.aclose()
            await anyio.to_thread.run_sync(recover_logins)
