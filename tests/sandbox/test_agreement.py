"""The tool bridge, `apply`, bubblewrap and `srt` agree on every path of random projects under random policies."""

import json
import os
import random
import sys
from pathlib import Path

import pytest

from sidecar import sandbox
from sidecar.sandbox import srt
from tests.support.jail import plant, shell, unasked

pytestmark = pytest.mark.slow

FOLDERS = ("src", "docs", "private", "keys", "Mixed Case", "é", ".claude", ".codex", ".github", "build")
FILES = ("a.py", "b.txt", "id.pem", "secret.txt", ".mcp.json", "opencode.json", ".acp-sidecar.json", "[x].txt")
PATTERNS = ("*.pem", "private/", "/keys", "secret.*", "docs/**/b.txt", "src/a.py", "é/", "Mixed Case/")
PROBE = """
import json, sys
found = {}
for path in json.loads(sys.argv[1]):
    try:
        found[path] = "read" if open(path).read() == "kept\\n" else "none"
        open(path, "a").close()
        found[path] = "write" if found[path] == "read" else "none"
    except OSError:
        found.setdefault(path, "none")
print(json.dumps(found))
"""
RANK = ["none", "read", "write"].index


def random_world(world, seed):
    """The files of the project, and those outside it."""
    chance = random.Random(seed)

    def files_in(top, count, folders, names):
        ways = ([*chance.choices(folders, k=chance.randrange(4)), chance.choice(names)] for _ in range(count))
        return sorted({plant(top.joinpath(*way)) for way in ways})

    inside = files_in(world.project, 30, FOLDERS, FILES)
    outside = files_in(world.home, 14, ("data", "notes", "cache", ".ssh"), FILES[:2])
    world.make_repository()
    places = sorted({f"~/{path.relative_to(world.home)}" for file in outside for path in (file, file.parent)} - {"~/."})
    policy = {name: chance.sample(places, chance.randrange(3)) for name in ("readable", "writable", "hidden")}
    policy["hidden"] += chance.sample(PATTERNS, chance.randrange(4))
    world.configure({"policies": {"edit": policy}})
    return inside, outside


async def by_bridge_and_bubblewrap(world, files):
    script = []
    for file in map(str, files):
        script.append({"request": "fs/read_text_file", "params": {"path": file}})
        script.append({"request": "fs/write_text_file", "params": {"path": file, "content": "kept\n"}})
    probe = unasked(sys.executable, "-c", PROBE, json.dumps(list(map(str, files))))
    outcome, _ = await world.run(probe, *script, policy="edit")  # a bridged write replaces its file
    allowed = ["result" in reply for reply in world.child.replies()]
    bridge = [
        "write" if write else "read" if read else "none"
        for read, write in zip(allowed[::2], allowed[1::2], strict=True)
    ]
    bubblewrap = {Path(path): access for path, access in json.loads(outcome.answer).items()}
    return dict(zip(files, bridge, strict=True)), bubblewrap


async def by_srt(world, monkeypatch, files):
    """By its settings: the deepest entry decides a read, and a write needs an allowance and no denial above it."""
    copy = world.root / "settings.json"
    plant(world.bin / "srt", f'#!/bin/sh\ncat "$2" > {copy}; exec sh -c "$4"\n').chmod(0o755)
    monkeypatch.setattr(sandbox, "_found", [srt.probe()])
    await world.run("Hello", policy="edit")
    settings = json.loads(copy.read_text())["filesystem"]

    def depth(key, file):
        return max((len(Path(each).parts) for each in settings[key] if file.is_relative_to(each)), default=0)

    def access(file):
        if depth("denyRead", file) > depth("allowRead", file):
            return "none"
        return "write" if depth("allowWrite", file) and not depth("denyWrite", file) else "read"

    return {file: access(file) for file in files}


async def by_apply(world, files):
    """Those that land, of all that a child with no sandbox has written in its copy."""
    world.sandbox("off")
    names = [str(file.relative_to(world.project)) for file in files]
    writing = shell(*(f"mkdir -p './{os.path.dirname(name)}'; printf new > '{name}'" for name in names))
    outcome, _ = await world.run(writing, policy="edit", worktree=True)
    done = world.cli("apply", outcome.record_id)
    assert done.returncode == 0, done.stderr
    return {file for file in files if file.read_text() == "new"}


@pytest.mark.parametrize("seed", [*range(7), 34])
async def test_they_agree_and_srt_is_at_most_stricter(layered, monkeypatch, seed):
    inside, outside = random_world(layered, seed)
    files = inside + outside
    bridge, bubblewrap = await by_bridge_and_bubblewrap(layered, files)
    of_srt = await by_srt(layered, monkeypatch, files)
    landed = await by_apply(layered, inside)

    assert bridge == bubblewrap and len(set(bridge.values())) == 3
    assert [file for file in files if RANK(of_srt[file]) > RANK(bridge[file])] == []
    assert landed == {file for file in inside if bridge[file] == "write"}
