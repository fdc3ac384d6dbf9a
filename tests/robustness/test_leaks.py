"""A long-lived pool is as it began, whatever became of its children."""

import asyncio
import gc
import sys
from collections import Counter

import psutil
import pytest

from sidecar import sandbox
from sidecar.base import folders
from tests.support.editor import eventually
from tests.support.jail import plant

pytestmark = pytest.mark.slow

# A shell script, since 200 starts of the mock agent would be most of the test's time.
AGENT = r"""
answer() { id=${line#*\"id\":}; echo "{\"jsonrpc\":\"2.0\",\"id\":${id%%[,\}]*},\"result\":$1}"; }
chunk='{"jsonrpc":"2.0","method":"session/update","params":{"sessionId":"s","update":'
chunk=$chunk'{"sessionUpdate":"agent_message_chunk","content":{"type":"text","text":"word "}}}}'
while read -r line; do
  case $line in
    *'"initialize"'*) answer '{"protocolVersion":1}' ;;
    *'"session/new"'*) answer '{"sessionId":"s"}' ;;
    *do-crash*) sleep 600 >/dev/null 2>&1 & kill -9 $$ ;;
    *do-hang*) sleep 600 & ;;
    *do-flood*) n=0; while [ $((n += 1)) -lt 200 ]; do echo "$chunk"; done; head -c 200000 /dev/zero ;;
    *do-finish*) echo "$chunk"; answer '{"stopReason":"end_turn"}' ;;
  esac
done
"""
ENDINGS = {"crash": "crashed", "hang": "timeout", "flood": "engine_error", "finish": "end_turn"}


def counts():
    gc.collect()
    us = psutil.Process()
    return {"processes": len(us.children(recursive=True)), "files": us.num_fds(), "tasks": len(asyncio.all_tasks())}


@pytest.mark.skipif(sys.platform == "win32", reason="the agent is a shell script")
async def test_after_200_children_processes_descriptors_and_tasks_are_back_where_they_began(world, monkeypatch):
    monkeypatch.setattr(folders, "new_scratch", noting(folders.new_scratch, made := []))
    engine = {"command": "sh", "args": [str(plant(world.root / "agent.sh", AGENT))]}
    limits = {"cancel_grace_s": 0, "max_line_bytes": 100_000}
    world.configure({"engines": {"brief": engine}, "limits": limits, "children": {"max_parallel": 8}})
    if not isinstance(await sandbox.probe(), str):
        world.configure({"policies": {"edit": {"sandbox": "required"}}})
    world.configure({"children": {"warm_s": 0.2}})
    room, fates = asyncio.Semaphore(8), list(ENDINGS)

    async def child(number):
        fate, policy = fates[number % 4], "none" if number % 5 else "edit"
        async with room:
            timeout_s = 0.05 if fate == "hang" else 100
            return (await pool.delegate(f"do-{fate}", engine="brief", policy=policy, timeout_s=timeout_s)).stop_reason

    async with world.pool() as pool:
        await asyncio.gather(*map(child, range(4)))  # the ledger's files are opened at first use
        await eventually(lambda: not world.leftovers())
        before = counts()
        endings = await asyncio.gather(*map(child, range(200)))

        assert Counter(endings) == dict.fromkeys(ENDINGS.values(), 50)
        await eventually(lambda: all(count <= before[name] for name, count in counts().items()))
        assert world.leftovers() == [] == [folder for folder in made if folder.exists()]
        assert [path.name for path in world.project.iterdir()] == ["notes.txt"]


def noting(make, made):
    def noted():
        made.append(make())
        return made[-1]

    return noted
