"""What the speed benchmarks share: a scratch world, a raw editor, and interleaved medians."""

import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import psutil

from sidecar.base.files import remove_tree

HERE = Path(__file__).parent
AGENT = [sys.executable, "-IS", str(HERE / "agent.py")]
SIDECAR = str(Path(sys.executable).with_name("acp-sidecar"))
SERVE = [SIDECAR, "serve"]
RUNS = 5
NOISY_RUNS = 15


@dataclass(frozen=True)
class Row:
    measure: str
    ours: str
    beside: str
    figure: float
    limit: float
    unit: str = "×"


def medians_of(trials: Sequence[Callable[[], dict[str, float]]], runs: int = RUNS) -> dict[str, float]:
    """Of each figure that the trials name. They are interleaved, so that a busy moment hits all alike."""
    rounds = [{name: figure for trial in trials for name, figure in trial().items()} for _ in range(runs)]
    return {name: statistics.median(each[name] for each in rounds) for name in rounds[0]}


def medians(trials: Mapping[str, Callable[[], float]], runs: int = RUNS) -> dict[str, float]:
    return medians_of([lambda: {name: trial() for name, trial in trials.items()}], runs)


def seconds(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


class Rig:
    """The sidecar's defaults hold: ledger, circuit and sandbox are on."""

    def __init__(self, below: Path | None = None) -> None:
        self.agents = Path(os.environ["ACP_SIDECAR_AGENTS"])
        self.root = Path(tempfile.mkdtemp(dir=below or Path.home()))
        self.project, self.state, config = self.root / "project", self.root / "state", self.root / "runtime.json"
        for folder in (self.project, self.root / "home"):
            folder.mkdir()
        known = {"footprint": {"state": [str(self.root / "agent")]}, "dialect": {"late_text_s": 0}}
        engines = {"trivial": {"command": AGENT[0], "args": AGENT[1:], **known}}
        children = {"engine": "trivial", "max_parallel": 40, "max_total": 40}
        config.write_text(json.dumps({"lead": {"engine": "trivial"}, "children": children, "engines": engines}))
        self.env = {"HOME": str(self.root / "home"), "PATH": f"{self.agents}/bin:/usr/bin:/bin", "LANG": "C.UTF-8"}
        self.env |= {"ACP_SIDECAR_STATE": str(self.state), "ACP_SIDECAR_CONFIG": str(config)}

    def run(self, *argv: str, stdin: bytes = b"") -> bytes:
        return subprocess.run(argv, cwd=self.project, env=self.env, input=stdin, capture_output=True, check=True).stdout

    def commit(self) -> None:
        """Make the project a repository."""
        self.run("git", "init", "-q")
        self.run("git", "add", "-A")
        self.run(
            "git", "-c", "user.name=Bench", "-c", "user.email=bench@example.org", "-c", "gc.auto=0", "commit", "-qmAll"
        )
        self.run("git", "gc", "-q")

    @contextmanager
    def editor(self, argv: Sequence[str], *, session: bool = True) -> Iterator["Editor"]:
        pipe = subprocess.PIPE
        with subprocess.Popen(
            argv, cwd=self.project, env=self.env, stdin=pipe, stdout=pipe, stderr=subprocess.DEVNULL
        ) as process:
            editor = Editor(process, str(self.project))
            try:
                editor.call("initialize", protocolVersion=1, clientCapabilities={})
                if session:
                    editor.open()
                yield editor
            finally:
                try:
                    process.communicate(timeout=5)
                except subprocess.TimeoutExpired:
                    process.kill()


@contextmanager
def on_disk() -> Iterator[Rig]:
    """On the checkout's disk, since the scratch folder is in memory."""
    folder = HERE.parent / "build/bench"
    folder.mkdir(parents=True, exist_ok=True)
    try:
        yield Rig(folder)
    finally:
        remove_tree(folder)


class Editor:
    def __init__(self, process: subprocess.Popen[bytes], cwd: str) -> None:
        assert process.stdin and process.stdout
        self.pid, self.cwd, self.session = process.pid, cwd, ""
        self._in, self._out, self._ids = process.stdin, process.stdout, itertools.count(1)

    def send(self, method: str, *, is_request: bool = True, **params: Any) -> None:
        members = {"id": next(self._ids)} if is_request else {}
        self._in.write(json.dumps({"jsonrpc": "2.0", **members, "method": method, "params": params}).encode() + b"\n")
        self._in.flush()

    def result(self, on_update: Callable[[bytes], object] = len) -> Any:
        """Read up to the next response. Updates are not parsed, so that the editor costs little."""
        for line in self._out:
            if b'"method":' in line[:60]:
                on_update(line)
            elif "result" in (reply := json.loads(line)):
                return reply["result"]
            elif "error" in reply:
                raise RuntimeError(reply["error"])
        raise EOFError("the relay has gone")

    def lines(self) -> Iterator[bytes]:
        return iter(self._out)

    def call(self, method: str, **params: Any) -> Any:
        self.send(method, **params)
        return self.result()

    def open(self, method: str = "session/new", **params: str) -> None:
        self.session = self.call(method, cwd=self.cwd, mcpServers=[], **params).get("sessionId") or params["sessionId"]

    def prompt(self, text: str) -> None:
        self.send("session/prompt", sessionId=self.session, prompt=[{"type": "text", "text": text}])

    def turn(self, text: str, on_update: Callable[[bytes], object] = len) -> Any:
        self.prompt(text)
        return self.result(on_update)

    def cpu_s(self) -> float:
        """Of all the relay's threads, from Linux's clock for that process."""
        return time.clock_gettime(~self.pid << 3 | 2)

    def memory_mb(self) -> float:
        return float(psutil.Process(self.pid).memory_info().rss) / 2**20
