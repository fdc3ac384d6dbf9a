"""Lending an engine's login to a child that has a state folder of its own."""

import json
import os
import re
import subprocess
import sys
import tempfile
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.files import cleared
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.protected import expand_paths
from sidecar.process import logins
from sidecar.sandbox import Confinement

_NO_LOGIN = re.compile(r"(?i)history|session|conversation|chat|memory|\.(?:log|jsonl|db|sqlite\d?|lock)\b")


def saved_logins(
    spec: AcpEngineSpec, env: Mapping[str, str], state: Iterable[Path], of_providers: Iterable[Path]
) -> dict[Path, bool]:
    """The files in its state that it needs from the user's, each with whether it is known to be a login."""
    named = expand_paths([*spec.login.saved, *spec.login.files], env)
    unknown = [*of_providers, *(() if "saved" in spec.login.model_fields_set else state)]
    guessed = [file for folder in unknown for file in _entries(folder) if not _NO_LOGIN.search(file.name)]
    found = dict.fromkeys(guessed, False) | dict.fromkeys(named, True)
    return {file: known for file, known in found.items() if file.is_file() and file.stat().st_size <= logins.LARGEST}


def _entries(folder: Path) -> Iterator[Path]:
    with suppress(OSError):
        yield from sorted(folder.iterdir())


def recover_logins() -> None:
    if sys.platform != "win32":
        logins.recover(folders.scratch_root() / "logins")


def _copies(files: Mapping[Path, bool], terms: Confinement) -> list[logins.Copy]:
    copies: list[logins.Copy] = []
    for file, is_known in files.items():
        place = terms.private_place(terms.view.real(file.parent) / file.name)
        if place is None or file in terms.own_settings or not terms.hides(file):
            continue
        data = file.read_bytes()
        place[0].mkdir(mode=0o700, parents=True, exist_ok=True)
        copy = cleared(*place)
        copy.touch(0o600)
        copy.write_bytes(data)
        given = data.decode("latin-1")
        copies.append(
            logins.Copy(original=str(file), folder=str(place[0]), name=str(place[1]), given=given, may_be_bare=is_known)
        )
    return copies


@asynccontextmanager
async def lent(files: Mapping[Path, bool], terms: Confinement) -> AsyncIterator[None]:
    """Leave the block after the agent's processes have ended."""
    copies = await anyio.to_thread.run_sync(_copies, files, terms)
    if not copies:
        yield
        return
    loans = folders.private_root() / "logins"
    loans.mkdir(exist_ok=True)
    loan = Path(tempfile.mkdtemp(dir=loans))
    with logins.locked(loan) as lock, anyio.CancelScope(shield=True):
        (loan / "copies.json").write_text(json.dumps(copies))
        process = await anyio.open_process(
            [sys.executable, "-Pm", logins.__name__, str(loan)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            cwd=os.sep,
            start_new_session=True,
            pass_fds=[lock],
        )
    try:
        yield
    finally:
        assert process.stdin
        with anyio.CancelScope(shield=True):
            with suppress(OSError, anyio.BrokenResourceError):
                await process.stdin.send(b"\n")
            await process.aclose()
            await anyio.to_thread.run_sync(recover_logins)
