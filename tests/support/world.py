"""A scratch home, project, config and state, with mock engines, and the ways to run the sidecar in it.

Agents are always real processes on real pipes. The sidecar itself runs in the test's process unless `spawn` is set,
since importing the SDK costs each new one a second.
"""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio
import psutil

from sidecar import Pool
from sidecar.base.jsonio import merged
from sidecar.cli.flags import configured
from sidecar.editor.server import serve
from sidecar.history.ledger import open_ledger
from sidecar.pool.pool import SharedServices
from sidecar.tools.hub import issue_tools
from sidecar.wire.stdio import Descriptor
from tests.support import nursery
from tests.support.editor import Editor
from tests.support.validity import problems

MOCK = str(Path(__file__).with_name("mock_agent.py"))
SIDECAR = [sys.executable, "-P", "-m", "sidecar"]
POLICIES = ("none", "read-only", "review", "edit", "ask", "full")
_TOOLS = ("git", "sh", "bash", "bwrap", "cat", "sleep", "env", "ls", "touch", "head", "tail", "rm", "mv", "mkdir", "ln")


def steps(*each):
    """A task for the mock agent."""
    return json.dumps(each)


def stands_still(process):
    with suppress(psutil.Error):
        return process.status() == psutil.STATUS_STOPPED


class Mock:
    """An engine that runs `mock_agent.py`, and what its processes have seen."""

    def __init__(self, folder, options, fields):
        folder.mkdir(exist_ok=True)
        self.folder = folder
        args = ["-IS", MOCK, str(folder), json.dumps(options).replace("${", "$${")]
        usual = {"footprint": {"state": [], "shared": [str(folder)]}, "dialect": {"late_text_s": 0}}
        self.entry = merged({"command": sys.executable, "args": args, **usual}, fields)

    def logs(self):
        """For each process, its (sender, frame) pairs."""
        lines = (file.read_text().split("\n")[:-1] for file in sorted(self.folder.glob("*.jsonl")))
        return [[(each["from"], each["frame"]) for each in map(json.loads, log)] for log in lines]

    def frames(self, sender):
        return [frame for log in self.logs() for who, frame in log if who == sender]

    def received(self, method):
        return [frame.get("params") for frame in self.frames("client") if frame.get("method") == method]

    def prompts(self):
        return [
            "\n".join(block.get("text", "") for block in each["prompt"]) for each in self.received("session/prompt")
        ]

    def replies(self):
        """The sidecar's responses to its requests."""
        return [frame for frame in self.frames("client") if "method" not in frame]

    def tool_results(self):
        return [frame["result"] for frame in self.frames("mcp")]


class World:
    def __init__(self, root, monkeypatch):
        self.root, self.mocks, self.editors = root, {}, []
        self.home, self.project, self.state, self.bin = (root / name for name in ("home", "project", "state", "bin"))
        self.config_file = root / "runtime.json"
        self.check_frames = True
        """Turn it off when the test itself makes the sidecar relay what is not valid ACP."""
        for folder in (self.home, self.project, self.bin):
            folder.mkdir()
        for tool in _TOOLS:  # and nothing else, so that no agent of this machine can be found
            if found := shutil.which(tool):
                (self.bin / tool).symlink_to(found)
        (self.project / "notes.txt").write_text("alpha\n")
        for name in set(os.environ) - {"PYTEST_CURRENT_TEST"}:
            monkeypatch.delenv(name)
        self.env = {"HOME": str(self.home), "PATH": str(self.bin), "LANG": "C.UTF-8", "TEST_WORLD": str(root)}
        self.env |= {"ACP_SIDECAR_STATE": str(self.state), "ACP_SIDECAR_CONFIG": str(self.config_file)}
        for name, value in self.env.items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(self.project)
        self.config = {}
        self.configure({"lead": {"engine": "lead"}, "children": {"engine": "child"}, "limits": {"cancel_grace_s": 2}})
        self.sandbox("off")
        self.lead, self.child = self.mock("lead"), self.mock("child")

    def configure(self, changes):
        self.config = merged(self.config, changes)
        self.config_file.write_text(json.dumps(self.config))

    def sandbox(self, mode):
        """For all shipped policies. It is off to begin with, so that tests pass alike with and without bubblewrap."""
        self.configure({"policies": {name: {"sandbox": mode} for name in POLICIES}})

    def mock(self, name, fields=None, **options):
        """Define, or define again, an engine that runs the mock agent. `fields` are the engine's."""
        self.mocks[name] = Mock(self.root / f"{name}.log", options, fields or {})
        self.configure({"engines": {name: self.mocks[name].entry}})
        return self.mocks[name]

    def git(self, *args):
        identity = ["-c", "user.name=Test", "-c", "user.email=test@example.org"]
        return subprocess.run(
            ["git", *identity, *args], cwd=self.project, check=True, capture_output=True, text=True
        ).stdout

    def make_repository(self):
        self.git("init", "-q")
        self.git("add", "-A")
        self.git("commit", "-qm", "Begin")

    def cli(self, *args, stdin=""):
        if nursery.can_fork():
            return nursery.run([*map(str, args)], stdin)
        return subprocess.run([*SIDECAR, *map(str, args)], input=stdin, capture_output=True, text=True, timeout=100)

    def pool(self, **options):
        return Pool(self.project, **{"config": self.config_file, "ledger": self.state, **options})

    async def run(self, *script, policy="read-only", engine="child", on_ask=None, **options):
        """One child under this world's config. Returns its outcome and its events."""
        events = []
        async with self.pool(on_event=events.append, on_ask=on_ask) as pool:
            task = script[0] if isinstance(script[0], str) else steps(*script)
            return await pool.delegate(task, engine=engine, policy=policy, **options), events

    @asynccontextmanager
    async def editor(self, capabilities=None, *, spawn=False, initialize=True, session=True, flags=()):
        """An editor with `serve` at its other end. Leaving the block hangs up and waits. `flags` need `spawn`."""
        async with self._spawned(flags) if spawn else self._in_process() as editor:
            self.editors.append(editor)
            if initialize:
                await editor.initialize(capabilities)
            if initialize and session:
                await editor.open()
            yield editor

    @asynccontextmanager
    async def forked_editor(self):
        """An initialized editor, with its sidecar's `pid`. Leaving the block hangs up and waits."""
        ours, theirs = socket.socketpair()
        with theirs, nursery.forked(["serve"], (theirs, theirs, sys.stderr)) as (pid, _):
            editor = Editor(*await asyncio.open_connection(sock=ours), self.project)
        editor.pid = pid
        try:
            await editor.initialize()
            yield editor
        finally:
            with suppress(OSError):
                editor.writer.write_eof()
            with suppress(ConnectionError):  # a process that is killed with input unread resets its socket
                await editor.listening
            editor.writer.close()

    @asynccontextmanager
    async def _spawned(self, flags):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "limit": 1 << 27}
        process = await asyncio.create_subprocess_exec(*SIDECAR, "serve", *flags, **pipes)
        editor = Editor(process.stdout, process.stdin, self.project)
        editor.process = process
        try:
            yield editor
        finally:
            editor.reading.set()
            process.stdin.close()
            await process.wait()
            await editor.listening

    @asynccontextmanager
    async def _in_process(self):
        ours, theirs = socket.socketpair()
        theirs.setblocking(False)

        async def sidecar():
            with theirs:
                async with open_ledger(self.state) as ledger:
                    end = Descriptor(theirs.fileno())
                    await serve(SharedServices(configured(None), ledger, issue_tools), end, end, anyio.Event())

        serving = asyncio.create_task(sidecar())
        editor = Editor(*await asyncio.open_connection(sock=ours, limit=1 << 27), self.project)
        try:
            yield editor
        finally:
            editor.reading.set()
            with suppress(OSError):
                editor.writer.write_eof()
            await serving
            await editor.listening
            editor.writer.close()

    def leftovers(self):
        """The live processes that were started in this world."""
        found, since = [], psutil.Process().create_time()
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                ours = process.pid != os.getpid() and process.create_time() >= since
                if ours and process.environ().get("TEST_WORLD") == str(self.root):
                    found.append(process)
        return found

    def agents(self):
        """The live processes of mock agents."""
        found = []
        for process in self.leftovers():
            with suppress(psutil.Error):
                found += [process] * (process.cmdline()[2:3] == [MOCK])
        return found

    def frame_problems(self):
        """What is wrong with the frames that the sidecar has sent, to editors and to mock agents."""
        logs = [log for mock in self.mocks.values() for log in mock.logs()]
        found = [frame for log in logs for sender, frame in log if sender == "fault"]
        if self.check_frames:
            for log in logs:
                found += problems([pair for pair in log if pair[0] in ("client", "agent")], "client")
            for editor in self.editors:
                found += problems(editor.frames, "agent")
        return found
