"""One run's tests beside those of the baseline. No I/O."""

import re
from collections import Counter
from dataclasses import dataclass, field

from sidecar.runners.report import Case, Report


@dataclass
class Comparison:
    """Each list holds ids."""

    fixed: list[str] = field(default_factory=list)
    turned_red: list[str] = field(default_factory=list)
    new_failures: list[str] = field(default_factory=list)
    still_failing: list[str] = field(default_factory=list)
    new: list[str] = field(default_factory=list)
    """Those that pass, and that the baseline did not have."""
    gone: list[Case] = field(default_factory=list)
    """Those that ran in the baseline, and are now skipped or missing."""


def compared(before: Report | None, after: Report) -> Comparison:
    earlier = before.cases if before else {}
    found = Comparison()
    unloaded = {case.file for case in earlier.values() if case.is_load_error}
    missing = [case for case in earlier.values() if case.id not in after.cases and case.status != "skipped"]
    moved_failures = Counter(case.file for case in missing if case.status == "failed" and not case.is_load_error)
    for case in after.cases.values():
        old = earlier.get(case.id)
        was = old.status if old else None
        if case.status == "skipped":
            if old and was != "skipped":
                found.gone.append(old)
        elif case.status == "passed":
            if was == "failed" or (old is None and _is_among(case.file, unloaded)):
                found.fixed.append(case.id)
            elif old is None:
                found.new.append(case.id)
        elif was == "passed":
            found.turned_red.append(case.id)
        elif was == "failed":
            found.still_failing.append(case.id)
        elif moved_failures[case.file] > 0 and not case.is_load_error:
            moved_failures[case.file] -= 1
            found.still_failing.append(case.id)
        else:
            found.new_failures.append(case.id)
    arrived = [after.cases[name] for name in after.ran if name not in earlier]
    found.gone += _unmatched([case for case in missing if not case.is_load_error], arrived)
    return found


def _is_among(file: str, unloaded: set[str]) -> bool:
    """A package that did not load stands for the files in it."""
    return file in unloaded or (file.rpartition("/")[0] or ".") in unloaded


def _unmatched(missing: list[Case], arrived: list[Case]) -> list[Case]:
    """An id may move between runs, and a test to another file. They are matched by name, and then by file and count."""
    by_name: dict[str, list[Case]] = {}
    for case in sorted(arrived, key=lambda each: each.id):
        by_name.setdefault(_own_name(case), []).append(case)
    left = []
    for case in missing:
        if by_name.get(_own_name(case)):
            by_name[_own_name(case)].pop()
        else:
            left.append(case)
    room = Counter(case.file for cases in by_name.values() for case in cases)
    gone = []
    for case in left:
        room[case.file] -= 1
        if room[case.file] < 0:
            gone.append(case)
    return gone


def _own_name(case: Case) -> str:
    return re.split(r"::| > |\.(?=test)", case.id)[-1]
