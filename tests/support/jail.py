"""Turning the sandbox on in a world, and running scripts where the mock agent runs."""

import pytest

from sidecar import sandbox

_RUN = """
import subprocess
done = subprocess.run({argv!r}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
agent.do_say(session, {{"say": done.stdout}})
"""


async def require_bubblewrap(world):
    found = await sandbox.probe()
    if isinstance(found, str) or found.name != "bubblewrap":
        pytest.skip(f"needs bubblewrap: {found}")
    world.sandbox("required")
    return world


async def require_layers(world):
    await require_bubblewrap(world)
    if problem := await (await sandbox.probe()).overlays.problem_in(world.root / "trial"):
        pytest.skip(f"needs overlay mounts: {problem}")
    return world


def unasked(*argv):
    """A step in which the agent runs a command by itself, as real agents do, and says its output."""
    return {"python": _RUN.format(argv=[str(word) for word in argv])}


def shell(*lines):
    return unasked("sh", "-c", "\n".join(lines))


def writable(paths):
    """A step that says which of these files could be written, making their folders if it can."""
    return shell(*(f"(mkdir -p '{path.parent}'; echo x >> '{path}') 2>/dev/null && echo '{path}'" for path in paths))


def plant(path, text="kept\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path
