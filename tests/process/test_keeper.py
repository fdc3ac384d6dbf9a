"""No descendant outlives its command, its block or the sidecar."""

import os
import signal
import subprocess
import sys

import pytest

from sidecar.process import keeper
from sidecar.process.supervised import supervised

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="Windows has no keeper")
STUBBORN = """
import os, signal, sys, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if not os.fork():
    os.setsid()
    if os.fork():
        os._exit(0)
    print("orphaned", flush=True)
time.sleep(600)
"""
COMMAND = [sys.executable, "-IS", "-c", STUBBORN]


async def test_leaving_the_block_ends_an_orphan_that_ignores_sigterm(world):
    async with supervised(COMMAND, os.environ, world.project, is_agent=False) as process:
        await process.stdout.receive()

    assert world.leftovers() == []


def test_the_death_of_the_sidecar_ends_the_tree_and_removes_its_scratch_folder(world):
    theirs, ours = os.pipe()
    argv = [sys.executable, "-IS", keeper.__file__, str(theirs), str(world.home), "0", *COMMAND]
    with subprocess.Popen(argv, pass_fds=[theirs], stdout=subprocess.PIPE) as process:
        os.close(theirs)
        process.stdout.readline()
        os.close(ours)

    assert world.leftovers() == [] and not world.home.exists()


@pytest.mark.parametrize(("script", "code"), [("sleep 600 & exit 3", 3), ("kill -PIPE $$", -signal.SIGPIPE)])
async def test_it_ends_as_its_command_did_and_takes_the_rest_along(world, script, code):
    async with supervised(["sh", "-c", script], os.environ, world.project, is_agent=False) as process:
        assert await process.wait() == code
        assert world.leftovers() == []
