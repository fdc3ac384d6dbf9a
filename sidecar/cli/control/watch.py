"""`watch`: following the children of every sidecar that shares this ledger."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import anyio

from sidecar.base import folders
from sidecar.base.jsonio import Json
from sidecar.base.tasks import task_group
from sidecar.cli.control.naming import Named, named, require_user
from sidecar.cli.process import complain, started_up
from sidecar.control import address
from sidecar.control.status import ChildStatus

_FRAME_S = 0.25
_SILENT_S = 5
_ENDED_KEPT = 100


class Watcher:
    def __init__(self, state: Path, only: Named | None, on_status: Callable[[ChildStatus], None]) -> None:
        self._state = state
        self._only = only
        self._on_status = on_status
        self.children: dict[tuple[str, str], ChildStatus] = {}
        """In the order in which they were first seen."""
        self._heard: dict[str, float] = {}
        """When each session that we follow last spoke."""
        self._awaited: set[str] = set()

    async def run(self, draw: Callable[[], None], *, forever: bool) -> None:
        """Until none is running."""
        async with task_group() as tasks:
            while True:
                for session_id in set(address.listening(self._state)) - self._heard.keys():
                    if self._only is None or self._only.session.id == session_id:
                        self._heard[session_id] = time.monotonic()
                        self._awaited.add(session_id)
                        tasks.start_soon(self._follow, session_id)
                await anyio.sleep(_FRAME_S)
                self._note_silence()
                draw()
                if not (forever or self._awaited or any(each.running for each in self.children.values())):
                    return tasks.cancel_scope.cancel()

    async def _follow(self, session_id: str) -> None:
        async def on_status(method: str, params: Json) -> None:
            self._heard[session_id] = time.monotonic()
            self._awaited.discard(session_id)
            self._take(session_id, [ChildStatus(**each) for each in params["children"]])

        with suppress(address.Gone):
            async with address.connected(self._state, session_id, on_status) as rpc:
                await rpc.request("watch")
        self._take(session_id, [])
        self._awaited.discard(session_id)
        del self._heard[session_id]
        address.sweep(self._state, session_id)

    def _take(self, session_id: str, seen: list[ChildStatus]) -> None:
        """One that is missing has ended with no outcome: it could not start, or its sidecar was killed."""
        ids = {each.child_id for each in seen}
        lost = [each for each in self._running_in(session_id) if each.child_id not in ids]
        for each in [*seen, *(replace(each, state="gone", running=False, doing="", news="gone") for each in lost)]:
            if self._only is None or self._only.covers(each.child_id):
                self.children[session_id, each.child_id] = each
                self._on_status(each)
        for key in [key for key, each in self.children.items() if not each.running][:-_ENDED_KEPT]:
            del self.children[key]

    def _running_in(self, session_id: str) -> list[ChildStatus]:
        return [each for each in self.children.values() if each.running and each.session_id == session_id]

    def _note_silence(self) -> None:
        for session_id, heard in self._heard.items():
            if time.monotonic() - heard > _SILENT_S:
                if session_id in self._awaited:
                    complain(f"the sidecar of session {session_id[:8]} does not answer; it may be suspended")
                self._awaited.discard(session_id)
                for each in self._running_in(session_id):
                    each.state = "silent"


class _Lines:
    """For a pipe: a line for each piece of news, and for each change of state or command."""

    def __init__(self) -> None:
        self._said: dict[str, tuple[str, str]] = {}

    def __call__(self, seen: ChildStatus) -> None:
        now = (seen.state, seen.doing)
        before = self._said.get(seen.record_id)
        if seen.news:
            words = seen.news
        elif now != before and (seen.doing or not before or seen.state != before[0]):
            words = ": ".join(filter(None, now))
        else:
            return
        if not seen.running:
            self._said.pop(seen.record_id, None)
        elif not seen.news:
            self._said[seen.record_id] = now
        cost = ""
        if seen.cost_usd is not None:
            cost = f" ${seen.cost_usd:.2f}"
        print(f"{seen.record_id[:8]} {seen.child_id} {seen.engine} {seen.seconds:.0f}s{cost} {words}", flush=True)


def watch_command(prefix: str | None) -> int:
    require_user("watch")
    state = folders.state_folder()
    only = named(prefix) if prefix is not None else None
    started_up()
    if sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from sidecar.cli.control.screen import screen

        watcher = Watcher(state, only, lambda _: None)
        with suppress(KeyboardInterrupt), screen(watcher.children.values()) as draw:
            anyio.run(lambda: watcher.run(draw, forever=only is None))
    else:
        watcher = Watcher(state, only, _Lines())
        anyio.run(lambda: watcher.run(lambda: None, forever=False))
    if not watcher.children:
        if only:
            print(f"It is not running. See `acp-sidecar show {prefix}`.", file=sys.stderr)
        else:
            print("No child is running.", file=sys.stderr)
    return 0
