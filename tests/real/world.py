"""A developer's machine in a scratch folder: seven agents set up, a git project, and a scripted model."""

from __future__ import annotations

import json
import shlex
import subprocess
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.real.homes import COMMANDS, HOMES
from tests.real.model import Json, ModelServer, Request, Step

SIDECAR = Path(sys.executable).with_name("acp-sidecar")
CHILD_CALL = "sidecar-child-"


@dataclass(frozen=True)
class Finished:
    code: int
    stdout: str
    stderr: str

    @property
    def lines(self) -> list[Json]:
        return [json.loads(line) for line in self.stdout.splitlines()]


class Run(Finished):
    """A finished ``acp-sidecar`` command. All but the raw output needs ``--format json``."""

    def events(self, kind: str) -> list[Json]:
        return [event for event in self.lines if event["kind"] == kind]

    @property
    def outcome(self) -> Json:
        assert self.lines and "outcome" in self.lines[-1], f"no outcome:\n{self.stdout}\n{self.stderr}"
        return dict(self.lines[-1]["outcome"])


class Conversation(Finished):
    """What acpx saw: the ACP frames of both directions, in order."""

    @property
    def frames(self) -> list[Json]:
        return self.lines

    def params(self, method: str) -> list[Json]:
        return [frame["params"] for frame in self.frames if frame.get("method") == method]

    def updates(self, *kinds: str) -> list[Json]:
        updates = [params["update"] for params in self.params("session/update")]
        return [update for update in updates if not kinds or update["sessionUpdate"] in kinds]

    @property
    def text(self) -> str:
        return "".join(update["content"].get("text", "") for update in self.updates("agent_message_chunk"))

    @property
    def stop_reason(self) -> str | None:
        results = [frame.get("result") or {} for frame in self.frames]
        return next((result["stopReason"] for result in reversed(results) if "stopReason" in result), None)

    @property
    def children(self) -> dict[str, list[Json]]:
        """The tool call that stands for each child, followed by its updates, by id."""
        calls: dict[str, list[Json]] = {}
        for update in self.updates("tool_call", "tool_call_update"):
            if update["toolCallId"].startswith(CHILD_CALL):
                calls.setdefault(update["toolCallId"], []).append(update)
        return calls


class World:
    """``env`` is the whole environment of whatever a test starts, and a test may change it."""

    def __init__(self, root: Path, agents: Path, model: ModelServer, *, credentials: bool) -> None:
        self.root, self.model = root, model
        self.home, self.project, self.outside = root / "home", root / "project", root / "outside"
        self.state, self.config = root / "state", root / "config" / "runtime.json"
        self.notes = self.project / "notes.txt"
        self.env = {
            "HOME": str(self.home),
            "PATH": f"{agents / 'bin'}:{agents / 'more/bin'}:/usr/bin:/bin",
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "DO_NOT_TRACK": "1",
            "ACPX_GEMINI_ACP_STARTUP_TIMEOUT_MS": "120000",  # its own limit is too short for a busy machine
            "ACP_SIDECAR_STATE": str(self.state),
            "ACP_SIDECAR_CONFIG": str(self.config),
        }
        for home in (make(model.url, credentials) for make in HOMES):
            self.env |= home.env
            for name, text in home.files.items():
                self.write(self.home / name, text)
        self.write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.invalid\n")
        self.write(self.notes, "alpha\n")
        # As its user would have: Gemini CLI starts no MCP server in a folder that is not trusted.
        self.write(self.home / ".gemini/trustedFolders.json", json.dumps({str(self.project): "TRUST_FOLDER"}))
        self.write(self.home / ".vibe/trusted_folders.toml", f'trusted = ["{self.project}"]\n')
        # Copilot unpacks 230 MB of itself at its first start, so the worlds of a run share that.
        (unpacked := root.parent / "copilot").mkdir(exist_ok=True)
        (self.home / ".cache").mkdir()
        (self.home / ".cache/copilot").symlink_to(unpacked)
        self.outside.mkdir()
        self.configure({})
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "--quiet", "--message=Add notes")

    def write(self, path: Path | str, text: str) -> Path:
        """Write a file and its folders. A relative path is in the project."""
        path = self.project / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
        return path

    def change(self, name: str, settings: Json) -> None:
        """Set keys in a JSON file in the home folder."""
        file = self.home / name
        self.write(file, json.dumps((json.loads(file.read_text()) if file.exists() else {}) | settings))

    def git(self, *args: str) -> str:
        return subprocess.check_output(["git", *args], cwd=self.project, env=self.env, text=True)

    def configure(self, config: Json) -> None:
        """Replace the user's runtime.json."""
        self.write(self.config, json.dumps(config))

    def script(self, *steps: Step) -> str:
        """Give the model a script (see ``model.py``), and return the marker that selects it in a prompt."""
        return self.model.script(*steps)

    def requests(self, marker: str) -> list[Request]:
        return list(self.model.requests[marker])

    def edit_notes(self) -> list[Step]:
        """The steps that turn "alpha" into "beta". Some agents edit only a file that they have read."""
        return [{"read": str(self.notes)}, {"edit": str(self.notes), "old": "alpha", "new": "beta"}]

    def run(self, *args: str, stdin: str = "", timeout: float = 120) -> Run:
        """Run ``acp-sidecar ARGS`` in the project."""
        return Run(*self._execute([str(SIDECAR), *args], stdin, timeout))

    def child(self, engine: str, task: str, *flags: str, policy: str = "read-only", timeout: float = 120) -> Run:
        return self.run("run", "-e", engine, "--policy", policy, "--format", "json", *flags, task, timeout=timeout)

    def acpx(
        self,
        lead: str,
        prompt: str,
        *serve_flags: str,
        flags: Sequence[str] = ("--approve-all",),
        direct: bool = False,
        timeout: float = 180,
    ) -> Conversation:
        """One turn from acpx through ``acp-sidecar serve``, or with ``direct`` straight to the agent."""
        agent = COMMANDS[lead] if direct else shlex.join([str(SIDECAR), "serve", "--lead", lead, *serve_flags])
        command = ["acpx", "--cwd", str(self.project), "--agent", agent, "--format", "json", *flags, "exec", prompt]
        return Conversation(*self._execute(command, "", timeout))

    def _execute(self, command: list[str], stdin: str, timeout: float) -> tuple[int, str, str]:
        # Files, not pipes: a process that is left behind would hold a pipe open and pass for a hang.
        out, err = self.root / "stdout", self.root / "stderr"
        try:
            with out.open("w") as stdout, err.open("w") as stderr:
                done = subprocess.run(
                    command,
                    cwd=self.project,
                    env=self.env,
                    input=stdin.encode(),
                    stdout=stdout,
                    stderr=stderr,
                    timeout=timeout,
                    check=False,
                )
        finally:  # pytest shows this when the test fails
            print(f"$ {shlex.join(command)}", *(line[:400] for line in out.read_text().splitlines()[-40:]), sep="\n")
            print(err.read_text()[-4000:], file=sys.stderr)
        return done.returncode, out.read_text(), err.read_text()

    def processes(self) -> list[psutil.Process]:
        """What this world started and is still alive, orphans included: known by its HOME or its folder."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                paths = (process.cwd(), process.environ().get("HOME", ""))
                if any(Path(path).is_relative_to(self.root) for path in paths):
                    found.append(process)
        return found

    def leftovers(self, grace: float = 5) -> list[str]:
        """The command line of each process that is still there after the grace."""
        deadline = time.monotonic() + grace
        while self.processes() and time.monotonic() < deadline:
            time.sleep(0.1)
        commands = []
        for process in self.processes():
            with suppress(psutil.Error):
                commands.append(shlex.join(process.cmdline()))
        return commands

    def close(self) -> None:
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
