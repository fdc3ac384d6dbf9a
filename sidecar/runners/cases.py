"""Gathering cases from sources that may say anything, into a bounded set that is fit to be shown."""

import hashlib
import re
from dataclasses import replace
from typing import Any

from sidecar.base.jsonio import as_object, as_text
from sidecar.base.redact import masked
from sidecar.base.text import clip, printable, unstyled
from sidecar.runners.report import Case, CaseStatus

MOST_CASES = 200_000
OUTPUT_CHARACTERS = 8000
_NAME_CHARACTERS = 500
_ALL_NAME_BYTES = 20 << 20
_ALL_OUTPUT_BYTES = 4 << 20
_WORST_LAST: tuple[CaseStatus, ...] = ("passed", "skipped", "failed")


def _shown(text: str) -> str:
    return printable(masked(unstyled(text)))


def _shown_name(name: str) -> str:
    """A name that has to be altered gets a digest, which keeps it apart from others."""
    shown = _shown(name).replace("\n", " ")
    if shown == name and len(name) <= _NAME_CHARACTERS:
        return name
    digest = hashlib.sha256(name.encode(errors="backslashreplace")).hexdigest()[:8]
    return f"{shown[: _NAME_CHARACTERS - 9]}…{digest}"


def is_altered(case_id: str) -> bool:
    """Whether the runner knows this case by another id."""
    return re.search(r"…[0-9a-f]{8}$", case_id) is not None


def case_from(value: Any) -> Case | None:
    """The case in a JSON object with its fields, or None if that is malformed."""
    fields = as_object(value)
    if not as_text(fields.get("id")) or fields.get("status") not in _WORST_LAST:
        return None
    return Case(
        id=fields["id"],
        status=fields["status"],
        file=as_text(fields.get("file")),
        output=as_text(fields.get("output")),
        is_load_error=fields.get("is_load_error") is True,
        lacks_name=fields.get("lacks_name") is True,
    )


class Cases:
    def __init__(self) -> None:
        self.by_id: dict[str, Case] = {}
        self.is_whole = True
        """No case has been left out for want of room."""
        self._name_bytes = 0
        self._output_bytes = 0

    def add(self, case: Case) -> None:
        """Where an id repeats, the worst status counts."""
        case_id = _shown_name(case.id)
        file = _shown_name(case.file)
        earlier = self.by_id.get(case_id)
        if earlier and _WORST_LAST.index(earlier.status) >= _WORST_LAST.index(case.status):
            return
        self._name_bytes += len(f"{case_id}{file}".encode())
        if self._name_bytes > _ALL_NAME_BYTES or (not earlier and len(self.by_id) >= MOST_CASES):
            self.is_whole = False
            return
        output = ""
        if case.status == "failed" and self._output_bytes < _ALL_OUTPUT_BYTES:
            output = _shown(case.output).strip("\n")
            if len(output) > OUTPUT_CHARACTERS:
                output = clip(output, OUTPUT_CHARACTERS - 100)
            self._output_bytes += len(output.encode())
        self.by_id[case_id] = replace(case, id=case_id, file=file, output=output)
