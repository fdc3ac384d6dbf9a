"""Landing where work could be lost, or a secret could get out."""

import os
import subprocess

import pytest

from sidecar.workspaces.create import frozen
from tests.landing.helpers import UNIQUE, attempt, make, parts, with_line
from tests.support.editor import eventually
from tests.support.jail import require_layers, shell
from tests.support.world import SIDECAR, steps
from tests.workspaces import helpers
from tests.workspaces.helpers import LINES, contents, put

pytestmark = pytest.mark.slow

SECRET = "sk-made-up-0123456789abcdefghij"


async def test_a_kill_during_an_update_loses_nothing(world):
    make(world)
    mark = world.root / "updating"
    world.configure({"children": {"worktree_setup": f"if [ -e slow ]; then touch {mark}; sleep 1; fi"}})
    async with world.pool() as pool:
        record = (await attempt(pool, {"parts/a": "2\n", "code.txt": with_line(3, "child")})).record_id
    put(world.project, {"slow": ""})

    with subprocess.Popen([*SIDECAR, "send", record, "--update"]) as sender:
        await eventually(mark.exists)
        sender.kill()
    put(world.project, {"slow": None})
    world.cli("prune", "--older-than", "0")

    assert "+child" in world.cli("diff", record).stdout
    assert world.cli("send", record, "Go on").returncode == 0
    assert world.cli("apply", record).returncode == 0 and parts(world) == ["a", "first"]
    await eventually(lambda: not world.leftovers())


async def test_no_secret_reaches_the_merged_check_or_a_commit(either):
    put(either.project, {".gitignore": ".env\nlocal.ini\n", ".env": f"API_KEY={SECRET}\n", "local.ini": SECRET})
    make(either)
    commit = "git -c user.name=Child -c user.email=child@example.org commit -qm"
    script = shell(
        f"echo 2 > parts/a; cp .env copied; git add -Af .; {commit} 'Add all'",
        f"git rm -q copied; git rm -q --cached .env local.ini; {commit} 'Take some back'",
    )
    async with either.pool() as pool:
        await pool.delegate(steps(script), worktree=True, check=f"cat .env; {UNIQUE}")
        put(either.project, {"draft": "x"})
        result = await pool.land(passed=True, branch="work")

    assert len(result.landed) == 1 and SECRET not in result.model_dump_json()
    assert either.git("log", "--format=", "--name-only", "HEAD..work").split() == ["parts/a"]


async def test_an_ignored_file_of_the_users_that_the_child_has_added_gets_on_no_branch(world):
    await require_layers(world)
    put(world.project, {".gitignore": "local.ini\n", "local.ini": SECRET})
    make(world)
    async with world.pool() as pool:
        await pool.delegate(
            steps(shell("echo 2 > parts/a; echo >> local.ini; git add -Af .")), worktree=True, check=UNIQUE
        )
        result = await pool.land(passed=True, branch="work")

    assert result.branch is None and "your ignored local.ini" in result.set_aside[0].message


async def test_a_named_edit_in_a_large_ignored_folder_lands(world, monkeypatch):
    await require_layers(world)
    monkeypatch.setattr(frozen, "_SMALL_BYTES", 0)
    put(world.project, {".gitignore": "deps/\n", "deps/a/index.js": LINES})
    world.make_repository()
    made = await helpers.attempt(world, {"deps/a/index.js": with_line(3, "child")})

    await made.apply(["deps/a/index.js"])
    assert contents(world.project)["deps/a/index.js"].decode() == with_line(3, "child")


async def test_each_of_many_lines_keeps_its_own_end(world):
    text = "".join("x\r\n" if number % 2 else "x\n" for number in range(16_000))
    put(world.project, {".gitattributes": "* text=auto\n", "big.txt": f"top\n{text}end\n"})
    world.make_repository()
    made = await helpers.attempt(world, {"big.txt": f"child\n{text}end\n".replace("\r", "")})
    put(world.project, {"big.txt": f"top\n{text}mine\n"})

    await made.apply()
    assert contents(world.project)["big.txt"].decode() == f"child\n{text}mine\n"


async def test_diff_and_apply_work_on_a_state_disk_that_has_filled(world):
    await require_layers(world)
    world.sandbox("off")
    world.make_repository()
    world.state.mkdir(exist_ok=True)
    task = steps(shell("echo beta > notes.txt"))
    lines = [
        '"$@" run --worktree --check true --name job "$0"',
        f"! cat /dev/zero > {world.state}/build",
        '"$@" diff job',
        '"$@" apply job --no-check',
    ]
    small = ["bwrap", "--dev-bind", "/", "/", "--size", str(16 << 20), "--tmpfs", world.state]

    done = subprocess.run(
        [*small, "sh", "-ec", "\n".join(lines), task, *SIDECAR], env=os.environ, capture_output=True, text=True
    )

    assert done.returncode == 0 and "+beta" in done.stdout, done.stderr
    assert contents(world.project) == {"notes.txt": b"beta\n"}
