"""Whether the results that the sidecar's tools returned in a round have reached the agent. No I/O.

An MCP client may give up on a call without saying so. The agent's own report of that call then shows it.
"""

import re

from sidecar.history.entries import CallFinished

_RECORD_ID = re.compile(r'recordId\\?": ?\\?"(\w+)')


class Receipts:
    def __init__(self) -> None:
        self._read: set[str] = set()
        self._call_dropped = False

    def note(self, call: CallFinished) -> None:
        if call.own_tool:
            self._read.update(_RECORD_ID.findall(call.output or ""))
            self._call_dropped |= call.status == "failed" and '"error"' not in (call.output or "")  # not our refusal

    def in_doubt(self, record_id: str) -> bool:
        return self._call_dropped and record_id not in self._read
