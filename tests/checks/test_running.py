"""What a check sees, and how checks share the services of this machine."""

import asyncio
import socketserver
import sys
import threading
from contextlib import contextmanager

import pytest

from sidecar.workspaces.create import frozen, ignored
from tests.checks.helpers import checked, notes_of
from tests.support.editor import eventually
from tests.support.jail import shell
from tests.support.world import SIDECAR, steps
from tests.workspaces.helpers import put

pytestmark = pytest.mark.slow

CLIENT = """
import socket, sys, time
address, seconds = sys.argv[1:]
client = socket.socket(socket.AF_UNIX if "/" in address else socket.AF_INET)
try:
    client.connect(address if "/" in address else ("127.0.0.1", int(address)))
except OSError as error:
    sys.exit(f"connection to {address if '/' in address else f'localhost, port {address}'} failed: {error}")
assert client.recv(1) == b"y", "the test database is in use"
time.sleep(float(seconds))
client.send(b"x")
client.recv(1)
"""


class _OneAtATime(socketserver.BaseRequestHandler):
    def handle(self):
        is_free = self.server.busy.acquire(blocking=False)
        self.server.answers.append(is_free)
        self.request.sendall(b"y" if is_free else b"n")
        self.request.recv(1)
        if is_free:
            self.server.busy.release()


@contextmanager
def database(world, kind):
    """A service that only one client can use at a time; how `hosts` names it; and how a client does."""
    if kind == "socket":
        server = socketserver.ThreadingUnixStreamServer(str(world.root / "db.sock"), _OneAtATime)
        host = address = server.server_address
    else:
        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), _OneAtATime)
        address = server.server_address[1]
        host = f"localhost:{address}"
    server.busy = threading.Lock()
    server.answers = []
    server.daemon_threads = True
    put(world.project, {"client.py": CLIENT})
    world.make_repository()
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    with server:
        yield server, host, f"{sys.executable} -IS client.py {address}"
        server.shutdown()


async def test_the_checks_index_has_the_attempts_new_files(either):
    either.make_repository()
    outcome = await checked(either, "git ls-files", "touch new.py", "rm notes.txt")

    assert outcome.check.output == "new.py"


async def test_a_check_can_write_in_the_home_folder_and_none_of_it_is_kept(layered):
    layered.make_repository()
    outcome = await checked(layered, "mkdir ~/.coverage-tool && touch ~/.coverage-tool/data", "touch a")

    assert outcome.check.status == "passed" and not (layered.home / ".coverage-tool").exists()


@pytest.mark.parametrize("kind", ["socket", "port"])
async def test_a_refused_service_is_named_and_reached_once_it_is_listed(layered, kind):
    with database(layered, kind) as (_, host, client):
        refused = await checked(layered, f"{client} 0", "touch a")
        layered.configure({"children": {"access": {"hosts": [host]}}})
        allowed = await checked(layered, f"{client} 0", "touch a", f"{client} 0 && echo mine")

    assert refused.check.status == "failed" and f'add "{host}" to children.access.hosts' in notes_of(refused)
    assert allowed.check.status == "passed" and "mine" in allowed.answer


@pytest.mark.parametrize("kind", ["socket", "port"])
async def test_checks_take_turns_at_a_service_also_across_sidecars(layered, kind):
    with database(layered, kind) as (server, host, client):
        layered.configure({"children": {"access": {"hosts": [host]}}})
        other = await asyncio.create_subprocess_exec(*SIDECAR, "check", "--check", f"{client} 2")
        await eventually(lambda: server.answers)
        outcome = await checked(layered, f"{client} 0.5", "touch a", tries=3)

        assert await other.wait() == 0
    assert [each.check for each in outcome.ranking.attempts] == ["passed"] * 3 and server.answers == [True] * 5


async def test_a_check_that_failed_while_a_child_used_the_service_runs_again(layered):
    with database(layered, "port") as (server, host, client):
        layered.configure({"children": {"access": {"hosts": [host]}}})
        async with layered.pool() as pool:
            user = await pool.spawn(steps(shell(f"{client} 5")), policy="review")
            await eventually(lambda: server.answers)
            outcome = await checked(layered, f"[ ! -e a ] || {client} 0", "touch a")
            await pool.wait(user)

    assert (outcome.check.status, outcome.check.runs, server.answers) == ("passed", 1, [True, False, True])
    assert "so it was run again" in notes_of(outcome)


async def test_children_and_checks_that_run_at_once_have_numbers_of_their_own(world):
    world.make_repository()
    note = f"echo $ACP_SIDECAR_SLOT >> {world.root}/slots"
    wait = f"until [ $(cat {world.root}/slots | head -3 | tail -n +3) ]; do sleep 0.1; done"
    outcome = await checked(world, "echo $ACP_SIDECAR_SLOT", "touch a", note, wait, tries=3)

    assert len(set(map(int, (world.root / "slots").read_text().split()))) == 3 and int(outcome.check.output) > 0


async def test_a_check_is_repeated_once_if_a_file_that_could_not_be_frozen_changes_under_it(layered, monkeypatch):
    monkeypatch.setattr(frozen, "_SMALL_BYTES", 1)
    monkeypatch.setattr(ignored, "_COPIED_BYTES", 1)
    put(layered.project, {".gitignore": "data\n", "data/big": "first\n"})
    layered.make_repository()
    layered.configure({"policies": {"edit": {"writable": [str(layered.root / "marks")]}}})
    mark = layered.root / "marks/runs"
    check = f"[ -e a ] || exit 0; cat data/big; echo run >> {mark}; until [ -e {mark}.go ]; do sleep 0.05; done"
    running = asyncio.create_task(checked(layered, check, "touch a"))
    await eventually(mark.exists)
    (layered.project / "data/big").write_text("second\n")
    mark.with_suffix(".go").touch()
    outcome = await running

    assert (outcome.check.output, mark.read_text(), len(layered.child.prompts())) == ("second", "run\nrun\n", 1)
    assert "data/big" in notes_of(outcome)


async def test_from_keeps_the_check_unless_it_is_given_another(either):
    either.make_repository()
    async with either.pool() as pool:
        first = await pool.delegate(steps(shell("touch a")), worktree=True, check="ls b", retries=0)
        kept = await pool.delegate(steps(shell("touch b")), from_=first.child_id)
        other = await pool.delegate(steps(shell("touch c")), from_=first.child_id, check="ls a c")

    assert [(each.check.command, each.check.status) for each in (first, kept, other)] == [
        ("ls b", "failed"),
        ("ls b", "passed"),
        ("ls a c", "passed"),
    ]


async def test_in_a_monorepo_the_check_counts_what_apply_can_land(either):
    put(either.project, {"app/a.txt": "1", "lib/b.txt": "1", "package-lock.json": "{}"})
    either.make_repository()
    either.project /= "app"
    sibling = await checked(either, "cat ../lib/b.txt", "echo 2 > ../lib/b.txt", "echo 2 > a.txt", apply=True)
    added = await checked(either, "cat ../lib/b.txt", "echo 3 > ../lib/b.txt", apply=True, add_dir="../lib")

    assert (sibling.check.output, sibling.changed_files) == ("1", ["a.txt"]) and "../lib/b.txt" in notes_of(sibling)
    assert added.check.output == "3" and (either.project / "../lib/b.txt").read_text() == "3\n"
