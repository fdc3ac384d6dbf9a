"""Writing one process's results, in the format that `sidecar/runners/records.py` reads."""

from __future__ import annotations

import io
import json
import os
import sys
from contextlib import suppress

_INSIDE = "ACP_SIDECAR_IN_TESTS"
_HERE = os.path.dirname(os.path.abspath(__file__))
_HALF_OUTPUT = 16_000

with open(os.path.join(_HERE, "settings.json"), encoding="utf-8") as _file:
    _SETTINGS = json.load(_file)
CWD: str = _SETTINGS["cwd"]
ONLY: frozenset[str] = frozenset(_SETTINGS["only"])


def relative(path: object) -> str:
    """A file's name from the command's working folder."""
    try:
        return os.path.relpath(str(path), CWD).replace(os.sep, "/")
    except (OSError, ValueError):
        return str(path)


def portable(case_id: str) -> str:
    """The id without the path of this copy of the project."""
    return case_id.replace(CWD + os.sep, "")


class Seclusion:
    """Takes the hooks out of the tests' sight, so that a runner which a test starts is no part of the results."""

    _is_active = False

    def __init__(self) -> None:
        names = [_INSIDE, *(addition[0] for addition in _SETTINGS["additions"])]
        self._saved = {name: os.environ.get(name) for name in names}
        self._folder = os.path.dirname(_HERE)
        Seclusion._is_active = True
        os.environ[_INSIDE] = "1"
        for name, piece, separator in _SETTINGS["additions"]:
            if os.environ.get(name) == piece:
                del os.environ[name]
            elif name in os.environ:
                os.environ[name] = os.environ[name].replace(piece + separator, "").replace(separator + piece, "")
        self._was_on_path = self._folder in sys.path
        sys.path[:] = [folder for folder in sys.path if folder != self._folder]

    @classmethod
    def surrounds_us(cls) -> bool:
        return cls._is_active or bool(os.environ.get(_INSIDE))

    def end(self) -> None:
        Seclusion._is_active = False
        for name, value in self._saved.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
        if self._was_on_path:
            sys.path.append(self._folder)


class Recorder:
    def __init__(self, runner: str, invocation: str = "") -> None:
        name = os.urandom(8).hex()
        self._path = os.path.join(_SETTINGS["records"], name)
        self._count = 0
        # Tests replace these with mocks, close descriptors and fork.
        self._open = io.FileIO
        self._encode = json.JSONEncoder().encode
        self._get_pid = os.getpid
        self._pid = os.getpid()
        self._write({"runner": runner, "invocation": invocation or name})

    def _write(self, record: dict[str, object]) -> None:
        if self._get_pid() != self._pid:
            return
        line = self._encode({"n": self._count, **record}) + "\n"
        self._count += 1
        with suppress(OSError), self._open(self._path, "a") as file:
            file.write(line.encode())

    def case(self, case_id: str, status: str, file: str, output: str = "", **more: object) -> None:
        """`more` may have `is_load_error`, the `error` alone, and the `place` that raised it."""
        if len(output) > 2 * _HALF_OUTPUT:  # at line ends, since a cut secret could not be masked
            head = output[:_HALF_OUTPUT].rpartition("\n")[0]
            tail = output[-_HALF_OUTPUT:].partition("\n")[2]
            output = f"{head}\n[…]\n{tail}"
        self._write({"id": portable(case_id), "status": status, "file": file, "output": output, **more})

    def end(self, *, has_finished: bool, has_other_failure: bool = False) -> None:
        self._write({"end": "finished" if has_finished else "stopped", "has_other_failure": has_other_failure})
