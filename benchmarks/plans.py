"""What a plan's task costs this side, when real Slurm places it."""

import json
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import psutil

from benchmarks.rig import SIDECAR, Rig, Row
from tests.real.model import ModelServer
from tests.real.remote_machines import slurm
from tests.real.world import World

COUNTS = (20, 200)
CHAINS = 4
"""As many as Slurm has places. Each task needs the one before it in its chain."""
_LOOK_S = 0.05


def plan_of(count: int) -> str:
    tasks = {}
    for number in range(count):
        needs = [f"t{number - CHAINS}"] if number >= CHAINS else []
        tasks[f"t{number}"] = {"task": f"write parts/{number} {number}", "needs": needs, "check": ""}
    return json.dumps({"engine": "local", "check": "true", "tasks": tasks})


def cost(world: World, count: int) -> tuple[float, float]:
    """The peak of resident megabytes, and the CPU seconds, of the process that runs the plan."""
    file = world.write(world.outside / "plan.json", plan_of(count))
    branch = f"plan-{count}"
    command = [SIDECAR, "run", "--plan", str(file), "--on", "cluster", "--branch", branch]
    memory = cpu = 0.0
    with tempfile.TemporaryFile() as log:
        with subprocess.Popen(command, cwd=world.project, env=world.env, stdout=log, stderr=log) as run:
            process = psutil.Process(run.pid)
            while run.poll() is None:
                memory = max(memory, process.memory_info().rss / 2**20)
                cpu = sum(process.cpu_times()[:2])
                time.sleep(_LOOK_S)
        log.seek(0)
        if run.returncode or int(world.git("rev-list", "--count", f"HEAD..{branch}")) != count:
            raise RuntimeError(f"the plan did not end as {count} commits:\n{log.read()[-3000:].decode()}")
    return memory, cpu


def rows(rig: Rig) -> Iterator[Row]:
    few, many = COUNTS
    (root := Path(rig.root, "w")).mkdir()
    with (
        closing(ModelServer()) as model,
        closing(World(root, rig.agents, model, credentials=False)) as world,
        slurm(world, places=CHAINS),
    ):
        one_mb, one_s = cost(world, 1)
        few_mb, few_s = cost(world, few)
        many_mb, many_s = cost(world, many)
    few_ms = (few_s - one_s) / (few - 1) * 1e3
    many_ms = (many_s - one_s) / (many - 1) * 1e3
    yield Row(f"CPU per task, of {many}", f"{many_ms:.0f} ms", f"of {few}: {few_ms:.0f} ms", many_ms / few_ms, 1.5)
    few_mb = (few_mb - one_mb) / (few - 1)
    many_mb = (many_mb - one_mb) / (many - 1)
    yield Row(f"Memory per task, of {many}", f"{many_mb:.2f} MB", f"of {few}: {few_mb:.2f} MB", many_mb / few_mb, 1.2)
