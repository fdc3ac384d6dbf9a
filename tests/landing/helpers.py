"""A project whose check fails when two files claim one number, as two migrations do."""

from tests.checks.helpers import writing
from tests.support.world import steps
from tests.workspaces.helpers import LINES, lend, put

UNIQUE = 'test -z "$(cat parts/* | sort | uniq -d)"'


def make(world):
    lend(world, "sort", "uniq", "grep")
    put(world.project, {"parts/first": "1\n", "code.txt": LINES})
    world.make_repository()


def counted(world):
    """The check, and the file that gains a character with each run."""
    runs = world.root / "runs"
    runs.touch()
    return f"printf x >> {runs}; {UNIQUE}", runs


def task(files):
    return steps(writing(files), {"say": "Done"})


async def attempt(pool, files, check=UNIQUE, **options):
    return await pool.delegate(task(files), worktree=True, check=check, retries=0, **options)


def parts(world):
    return sorted(path.name for path in (world.project / "parts").iterdir())


def with_line(number, text):
    return LINES.replace(f"line {number}\n", f"{text}\n")
