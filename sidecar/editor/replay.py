"""`session/load`: a session's records, as the updates that the present editor can take."""

import os
from collections.abc import AsyncIterator, Iterator
from functools import partial
from itertools import groupby

from sidecar.base.jsonio import Json, dig
from sidecar.base.text import clip, quoted
from sidecar.editor import frames
from sidecar.editor.children import ended, ended_session
from sidecar.editor.own_calls import readable_title
from sidecar.events import LEAD
from sidecar.history.entries import CallFinished, Delegated, Entry, Prompted, Prose, Shown
from sidecar.history.ledger import Ledger
from sidecar.history.record import Stored, parsed
from sidecar.history.store import Store

_PAGE = 500
_OUTPUT_SHOWN = 8000
_NEVER_SHOWN = ("call", "event")
_NEEDED_FOR = {
    "plan_update": "plan",
    "plan_removed": "plan",
    "compaction_update": "session.compaction",
    "compaction_summary_chunk": "session.compaction",
}


async def replayed(ledger: Ledger, session_id: str, capabilities: Json) -> AsyncIterator[tuple[str, Json]]:
    """Each with the id of its session: a child has one of its own, where the editor offers that."""
    call_ids: set[str] = set()
    for row in await ledger.read(lambda store: store.records(session_id, LEAD)):
        after: int | None = 0
        while after is not None:
            page, after = await ledger.read(partial(_page, row.id, after))
            for seq, _, entry in _children_in_order(page):
                if type(entry) is Delegated and capabilities.get("subagents") is not None:
                    for pair in ended_session(session_id, entry.task, entry.outcome):
                        yield pair
                    continue
                for update in _updates(entry, f"{row.id}-{seq}"):
                    if type(entry) is CallFinished:  # each engine, and each start of one, has ids of its own
                        if entry.call_id in call_ids:
                            update["toolCallId"] += f"-{row.id}-{seq}"
                        call_ids.add(entry.call_id)
                    needed = _NEEDED_FOR.get(update["sessionUpdate"])
                    if not needed or dig(capabilities, needed) is not None:
                        yield session_id, update


def _children_in_order(page: list[Stored]) -> Iterator[Stored]:
    """All is stored as it ended, so the lead's call comes after the children that it started, and what it showed."""
    held: list[Stored] = []
    for stored in page:
        entry = stored.entry
        if type(entry) is Delegated or (type(entry) is Shown and held):
            held.append(stored)
            continue
        starts_them = type(entry) is CallFinished and entry.own_tool in ("delegate", "send")
        if starts_them:
            yield stored
        if held:
            yield from _by_number(held)
            held.clear()
        if not starts_them:
            yield stored
    yield from _by_number(held)


def _by_number(entries: list[Stored]) -> Iterator[Stored]:
    def number(stored: Stored) -> list[int]:
        if type(stored.entry) is not Delegated:
            return []
        return list(map(int, stored.entry.outcome.child_id.split(".")))

    for _, run in groupby(entries, lambda stored: type(stored.entry) is Delegated):
        yield from sorted(run, key=number)


def _page(record_id: str, after: int, store: Store) -> tuple[list[Stored], int | None]:
    """With the `after` of the next page, if there may be one."""
    rows = store.entries(record_id, after=after, limit=_PAGE, but=_NEVER_SHOWN)
    return parsed(rows), rows[-1].seq if len(rows) == _PAGE else None


def _updates(entry: Entry, unique: str) -> Iterator[Json]:
    match entry:  # the common ones first: checks against pydantic classes are slow to fail
        case Prose():
            yield frames.chunk(entry.text, entry.message_id, thought=entry.thought)
        case CallFinished():
            yield frames.tool_call(
                entry.call_id,
                readable_title(entry.title or entry.name or entry.tool_kind, entry.input),
                entry.tool_kind,
                entry.status,
                quoted(clip(entry.output, _OUTPUT_SHOWN)) if entry.output else "",
                paths=filter(os.path.isabs, entry.paths),
                diffs=[diff for diff in entry.diffs if os.path.isabs(diff["path"])],
                raw_input=entry.input,
            )
        case Prompted(origin="user" | "command", again=False):
            yield from (frames.user_chunk(block) | {"messageId": unique} for block in entry.blocks)
        case Delegated():
            yield ended(f"sidecar-child-{entry.outcome.child_id}-{unique}", entry.task, entry.outcome)
        case Shown():
            yield entry.update
