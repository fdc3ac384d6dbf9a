"""`acp-sidecar worker`: a local environment, for the sidecar at the other end of stdio. It ends with that stream.

Each public method of `Worker` is a message of the connection. It decides nothing: the gate is at the other end.
"""

import base64
import json
import math
import os
import sys
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import anyio
from anyio.abc import TaskGroup

from sidecar.base import folders
from sidecar.base.errors import Refused
from sidecar.base.files import remove_tree
from sidecar.base.jsonio import Json
from sidecar.base.tasks import first_of, task_group
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.loading import layered, load_config
from sidecar.environments.command import CommandResult
from sidecar.environments.errors import OffLimits, TooLarge
from sidecar.environments.launch_spec import LaunchSpec
from sidecar.environments.local.machine import LocalMachine
from sidecar.environments.protocol import AgentProcess, EnvironmentSpec
from sidecar.environments.remote import results, transfer
from sidecar.environments.remote.connection import PROTOCOL, SENT_ENGINES
from sidecar.environments.remote.environment import AGENT
from sidecar.history.rows import new_id
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound, grouped
from sidecar.sandbox import Egress
from sidecar.sandbox.backend import find_program
from sidecar.sandbox.services import Connections
from sidecar.version import __version__
from sidecar.wire.channel import Sink, Source
from sidecar.wire.rpc import Rpc
from sidecar.worker import site
from sidecar.worker.work import Work
from sidecar.workspaces.blobs import BlobStore
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata

_run = anyio.to_thread.run_sync


class Worker:
    _process: AgentProcess

    def __init__(self, source: Source, sink: Sink, tasks: TaskGroup, stack: AsyncExitStack, bound: Bound) -> None:
        self.rpc = Rpc(source, sink, self._handle)
        self._tasks = tasks
        self._stack = stack
        self._bound = bound
        self._inputs, self._unread = anyio.create_memory_object_stream[bytes](math.inf)
        self._stop = anyio.Event()
        self._stopped = anyio.Event()
        self._looking = anyio.Lock()
        self._at_work = False
        self._connections = Connections()
        self._store: BlobStore | None = None
        """The worktree's, once there is one."""
        self._pieces: Iterator[transfer.Batch] = iter(())
        self._commands: dict[str, tuple[anyio.CancelScope, anyio.Event]] = {}

    async def _handle(self, method: str, params: Json) -> Any:
        if method.startswith("_") or method not in vars(Worker):
            raise Refused(f"this acp-sidecar ({__version__}) does not know {method}; install the same on both sides")
        return await getattr(self, method)(**params)

    def _tell(self, method: str, **params: Any) -> None:
        self._tasks.start_soon(partial(self.rpc.notify, method, **params))

    def _egress(self, name: str) -> Egress:
        async def may_reach(host: str, port: int) -> bool:
            return (await self.rpc.request("reach", egress=name, host=host, port=port)).get("allowed") is True

        return Egress(
            may_reach,
            lambda words: self._tell("refused", egress=name, words=words),
            lambda: self._at_work or name != AGENT,
            lambda cause, seconds: self._tell("unreachable", egress=name, cause=cause, seconds=float(seconds)),
            self._connections,
        )

    async def knock(self) -> None:
        """The worker does not speak first, since `kubectl run` loses what is said before it has attached."""
        await self.rpc.notify("hello", version=__version__, protocol=PROTOCOL)

    async def greet(self, variables: dict[str, str]) -> None:
        os.environ.update(variables)

    async def doctor(self, arguments: list[str], engines: Json) -> Json:
        command = [sys.executable, "-Pm", "sidecar", "doctor", "--format", "json", *arguments]
        done = await anyio.run_process(command, check=False, env=os.environ | {SENT_ENGINES: json.dumps(engines)})
        findings = [json.loads(line) for line in done.stdout.splitlines()]
        return {
            "findings": findings,
            "said": done.stderr.decode(errors="replace"),
            "git": find_program("git"),
        }

    # Files

    async def offer(self, blobs: list[str]) -> Json:
        self._intake = await _run(lambda: transfer.Intake(self._store or site.blobs(), blobs))
        return {"lacking": self._intake.lacking}

    async def take(self, batch: transfer.Batch) -> None:
        await _run(self._intake.take, batch)

    async def open(self, **told: Any) -> Json:
        settings = told["settings"]
        settings["children"]["worktree_setup"] = told["setup"] or ""
        config = layered(load_config(None), settings, "the other side")
        self._config = config
        engine = None
        if told["engine"]:
            engine = config.engines.get(told["engine"]["name"]) or AcpEngineSpec.model_validate(told["engine"])
        policy = Policy.model_validate(told["policy"])
        policy = policy.model_copy(update={"env": (*policy.env, *told["forwarded"])})
        # An agent has the same folder in each turn. Commands may run beside it, so they get one of their own.
        self._site_name = told["id"] if engine else new_id()
        folder = await _run(self._stack.enter_context, site.site(self._site_name))
        self._site = folder
        site.let_go(folder)
        await _run(remove_tree, folder)
        project = folder / "project" / told["name"]
        await _run(site.lay_out, transfer.checked(told["base"]), project, told["prefix"])
        manager = WorkspaceManager(folder / site.STATE)
        machine = LocalMachine(config, manager)
        spec = EnvironmentSpec(
            told["child_id"],
            policy,
            (project / told["prefix"],),
            engine=engine,
            requires_sandbox=told["requires_sandbox"],
        )
        meta = Metadata(
            child_id=spec.owner, record_ids=[told["id"]], protected=told["protected"], fenced=told["fenced"]
        )
        self._worktree = await machine.create_worktree(meta, spec)
        self._store = self._worktree.store
        given = transfer.checked(told["changes"])
        self._work = Work(self._worktree, given)
        root = await self._stack.enter_async_context(manager.files_of(self._worktree))
        await _run(site.blobs().write, given, root)
        self._spec = replace(spec, worktree=self._worktree)
        environment = await self._stack.enter_async_context(machine.open_environment(self._spec))
        self._environment = environment
        if engine:
            await _run(site.keep, folder, told["turn"], given)
        machine.limit(self._bound, lambda limit: self._tell("excess", limit=limit))
        fence = environment.fence
        paths = {key: list(map(str, getattr(fence, key))) for key in ("roots", "readable", "hidden", "read_only")}
        return paths | {"sandboxed": environment.sandboxed, "notes": environment.notes}

    async def reopen(self, id: str, turn: str) -> Json:
        """What a turn left when its connection was lost. It serves only `work`, `give` and `more`, until `leave`."""
        self._site = await _run(self._stack.enter_context, site.site(id))
        kept = await _run(site.kept, self._site, turn)
        if kept:
            self._work = Work(*kept)
        else:
            await self.leave(keep=True)
        return {"found": kept is not None}

    async def work(self, small_only: bool) -> Json:
        async with self._looking:
            return await _run(self._work.as_told, small_only)

    async def give(self, blobs: list[str]) -> None:
        self._pieces = transfer.batches(blobs, self._work.worktree.store.chunks)

    async def more(self) -> Json:
        return {"batch": await _run(next, self._pieces, [])}

    async def leave(self, keep: bool) -> None:
        with anyio.CancelScope(shield=True):
            if not keep:
                site.let_go(self._site)
            await self._stack.aclose()

    async def read(self, path: str) -> Json:
        return await _outcome_of(self._environment.read_text(Path(path)))

    async def write(self, path: str, text: str) -> Json:
        return await _outcome_of(self._environment.write_text(Path(path), text))

    # The agent

    async def start(self, model: str | None) -> Json:
        spec = self._spec
        assert spec.engine
        launch = LaunchSpec(
            child_id=spec.owner,
            engine=spec.engine,
            config=self._config,
            policy=spec.policy,
            model=model,
            state_folder=await _run(site.engine_state, self._site_name),
        )
        if error := await self._tasks.start(self._hold_agent, launch):
            raise error
        keys = list(filter(self._process.has_key, spec.engine.login.keys))
        return {"argv": self._process.argv, "keys": keys, "meta": self._process.session_meta}

    async def _hold_agent(self, launch: LaunchSpec, task_status: anyio.abc.TaskStatus[Exception | None]) -> None:
        try:
            async with AsyncExitStack() as stack:
                try:
                    starting = self._environment.start_agent(launch, self._egress(AGENT))
                    self._process = await stack.enter_async_context(starting)
                except Exception as error:
                    return task_status.started(error)
                async with task_group() as tasks:
                    task_status.started(None)
                    for work in (self._process.drain_stderr, self._feed, self._relay):
                        tasks.start_soon(work)
                    await self._stop.wait()
                    for name in [name for name in self._commands if not name.startswith("run ")]:
                        await self.kill(name)
                    tasks.cancel_scope.cancel()
        finally:
            self._stopped.set()

    async def _feed(self) -> None:
        with suppress(OSError, anyio.BrokenResourceError):
            async for data in self._unread:
                await self._process.stdin.send(data)

    async def _relay(self) -> None:
        process = self._process

        async def output() -> None:
            with suppress(anyio.EndOfStream):
                while True:
                    await self.rpc.notify("output", data=base64.b64encode(await process.stdout.receive()).decode())

        async def exited() -> None:
            await process.wait()
            await anyio.sleep(1)  # something else may hold its output open

        await first_of(output, exited)
        words = await process.ending()
        await self.rpc.notify("exited", words=words, tail=process.stderr_tail(), cause=process.exit_cause())

    async def input(self, data: str, at_work: bool) -> None:
        self._at_work = at_work
        self._inputs.send_nowait(base64.b64decode(data))

    async def explain_command(self, output: str, has_failed: bool) -> Json:
        lines: list[str] = []
        self._process.explain_command(output, has_failed=has_failed, tell=lines.append)
        return {"lines": lines}

    async def stop(self) -> None:
        self._stop.set()
        await self._stopped.wait()

    # Commands

    @asynccontextmanager
    async def _until_killed(self, name: str) -> AsyncIterator[None]:
        ended = anyio.Event()
        with anyio.CancelScope() as scope:
            self._commands[name] = (scope, ended)
            try:
                yield
            finally:
                del self._commands[name]
                ended.set()

    async def kill(self, command: str) -> None:
        if command in self._commands:
            scope, ended = self._commands[command]
            scope.cancel()
            await ended.wait()

    async def execute(self, command: str, argv: list[str], cwd: str, env: dict[str, str]) -> Json:
        async def collect(data: bytes) -> None:
            await self.rpc.notify("command_output", command=command, data=base64.b64encode(data).decode())

        try:
            folder = self._environment.resolved(Path(cwd), write=False)
        except OffLimits as error:
            raise Refused(str(error)) from None
        async with self._until_killed(command):
            return {"code": await self._process.execute(argv, folder, env, collect)}
        return {"code": -9}

    async def run(self, name: str, command: Json, changes: Json) -> Json:
        result = CommandResult()
        with folders.scratch() as folder:
            log = folder / "log"
            async with self._until_killed(f"run {name}"):
                snapshot = await _run(site.with_files, self._worktree, transfer.checked(changes))
                await self._environment.run(results.as_received(command, log), snapshot, self._egress(name), result)
                await self._send_log(name, log)
        return results.as_told(result)

    async def _send_log(self, name: str, log: Path) -> None:
        with suppress(FileNotFoundError), log.open(encoding="utf-8", errors="replace") as file:
            while text := file.read(1 << 16):
                await self.rpc.notify("log", run=name, text=text)


async def _outcome_of(use: Awaitable[str | None]) -> Json:
    """Of reading or writing a file."""
    try:
        return {"text": await use}
    except OffLimits as error:
        return {"failure": "off_limits", "words": str(error)}
    except TooLarge:
        return {"failure": "too_large"}
    except OSError as error:
        if isinstance(error, FileNotFoundError):
            failure = "missing"
        else:
            failure = "other"
        return {"failure": failure, "words": error.strerror or str(error)}


async def serve(source: Source, sink: Sink, quit: anyio.Event) -> None:
    stack = AsyncExitStack()
    try:
        async with grouped(set()) as bound, task_group() as tasks:
            worker = Worker(source, sink, tasks, stack, bound)
            worker.rpc.live.set()
            await first_of(worker.rpc.run, quit.wait)
            tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await stack.aclose()
