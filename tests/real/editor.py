"""A multi-turn raw client for real agents: the test editor, with ``acp-sidecar serve`` at its other end.

    async with serving(world, "claude") as editor:
        await editor.prompt(f"Read the notes. {world.script(...)}")

The editor is that of ``tests/support/editor.py``. It allows each permission request unless a test sets a handler.
"""

from __future__ import annotations

import asyncio
import json
import subprocess
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from tests.real.model import Json
from tests.real.world import SIDECAR, World
from tests.support.editor import Editor, choosing


@asynccontextmanager
async def serving(
    world: World, lead: str, *flags: str, capabilities: Json | None = None, session: bool = True
) -> AsyncIterator[Editor]:
    """Initialized and, with ``session``, in a new session. Leaving the block hangs up and waits for the exit."""
    log = world.root / "serve.stderr"
    with log.open("a") as stderr:
        process = await asyncio.create_subprocess_exec(
            *(str(SIDECAR), "serve", "--lead", lead, *flags),
            cwd=world.project,
            env=world.env,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=stderr,
            limit=1 << 27,
        )
    editor = Editor(process.stdout, process.stdin, world.project)
    editor.process = process
    editor.handlers["session/request_permission"] = choosing("allow_once")
    try:
        await editor.initialize(capabilities)
        if session:
            await editor.open()
        yield editor
    finally:
        editor.reading.set()
        editor.writer.close()
        await process.wait()
        await editor.listening
        # pytest shows these when the test fails
        print(*(f"{sender}: {json.dumps(frame)[:400]}" for sender, frame in editor.frames[-40:]), sep="\n")
        print(log.read_text()[-4000:], file=sys.stderr)
