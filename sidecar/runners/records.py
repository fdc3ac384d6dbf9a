"""Reading the files that hooks write, one for each process. Test code can have written anything there.

Each line is a JSON object with its number in `n`. The first has `runner` and `invocation`, the last has `end`, and each
between them is a case. A file that was cut or added to therefore reads as a run that did not finish.
"""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sidecar.base.files import folder_of, open_regular
from sidecar.base.jsonio import Json, as_text
from sidecar.runners.cases import case_from
from sidecar.runners.runner import Runner
from sidecar.toolchains.project import json_object

_MOST_FILES = 20_000
_ALL_BYTES = 128 << 20
_LINE_BYTES = 1 << 20


class Records:
    def __init__(self, folder: Path, runners: Mapping[str, Runner]) -> None:
        self._folder = folder
        self._runners = runners
        self._room = _ALL_BYTES

    def read(self) -> bool:
        """Add them to their runners' tallies. Returns whether every file was a runner's and was read. It blocks."""
        try:
            with os.scandir(self._folder) as entries:
                names = sorted(entry.name for entry in islice(entries, _MOST_FILES))
        except OSError:
            return False
        outcomes = [self._read_file(name) for name in names]
        return all(outcomes) and len(names) < _MOST_FILES

    def _lines(self, name: str) -> Iterator[Json]:
        try:
            with folder_of(self._folder, name) as place, open_regular(*place) as file:
                while self._room > 0 and (line := file.readline(_LINE_BYTES)):
                    self._room -= max(len(line), 100)
                    yield json_object(line)
        except OSError:
            yield {}

    def _read_file(self, name: str) -> bool:
        lines = self._lines(name)
        first = next(lines, {})
        runner = self._runners.get(as_text(first.get("runner")))
        if runner is None:
            return False
        tally = runner.tally
        tally.invocations.add(as_text(first.get("invocation"))[:100])
        last = first
        is_intact = True
        for number, record in enumerate(lines, 1):
            is_intact &= record.get("n") == number and "end" not in last
            last = record
            if case := case_from(record):
                lacks_name = runner.lacks_name(as_text(record.get("error")), as_text(record.get("place")))
                tally.cases.add(replace(case, lacks_name=lacks_name))
        tally.has_finished &= is_intact and last.get("end") == "finished"
        tally.has_other_failure |= last.get("has_other_failure") is not False
        return True
