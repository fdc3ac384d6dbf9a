"""Plans whose tasks each write one file, and note that they ran."""

import json

from tests.support.jail import shell
from tests.support.world import steps
from tests.workspaces.helpers import lend, put


def make(world):
    lend(world, "grep", "sort", "uniq")
    put(world.project, {"parts/first": "first\n"})
    world.make_repository()
    (world.child.folder / "ran").touch()


def writes(world, name, *needs, then="", **options):
    """Its file holds those of the tasks that it needs."""
    sources = " ".join(f"parts/{each}" for each in ("first", *needs))
    lines = [
        f"echo {name} >> {world.child.folder}/ran",
        f"cat {sources} > parts/{name}; echo {name} >> parts/{name}",
        then,
    ]
    return {"task": steps(shell(*lines), {"say": f"Wrote {name}"}), "needs": list(needs), **options}


def ran(world):
    return sorted((world.child.folder / "ran").read_text().split())


def saved(world, tasks, **defaults):
    file = world.root / "plan.json"
    file.write_text(json.dumps({"check": "test ! -e parts/bad", "retries": 0, **defaults, "tasks": tasks}, indent=1))
    return file


def statuses(done):
    """From the last event of a `run` or a `wait`."""
    last = json.loads(done.stdout.splitlines()[-1])
    assert last["kind"] == "plan_ended", done.stderr
    return {task["name"]: task["status"] for task in last["tasks"]}
