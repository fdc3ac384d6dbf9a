"""`acp-sidecar worker`: one child's processes, for the sidecar at the other end of stdio. They end with that stream.

Each public method of `Worker` is a message of the stream. It decides nothing: the gate is at the other end.
"""

import base64
import json
import math
import os
import sys
from collections.abc import Iterator
from contextlib import AsyncExitStack, suppress
from dataclasses import replace
from typing import Any

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.budget import Clock
from sidecar.agents.connection.confinement import require_sandbox, sandbox_under
from sidecar.agents.connection.launch import prepared
from sidecar.agents.requests.bridge import Bridge
from sidecar.agents.requests.gate import Gate
from sidecar.agents.spec import AgentCallbacks, AgentSpec
from sidecar.agents.stream.reader import UpdateReader
from sidecar.agents.turn import Turn
from sidecar.base.errors import Refused
from sidecar.base.jsonio import Json
from sidecar.base.tasks import first_of, task_group
from sidecar.base.text import file_name
from sidecar.checks.running import CheckRun, CheckSpec, run_check
from sidecar.checks.set_up import SetUpSpec
from sidecar.config.engine import AcpEngineSpec
from sidecar.config.loading import layered, load_config
from sidecar.config.protected import fence_for
from sidecar.environments import transfer
from sidecar.environments.far import SENT_ENGINES
from sidecar.environments.stream import PROTOCOL, Stream
from sidecar.permissions.policy import Policy
from sidecar.process.bounds import Bound, grouped
from sidecar.process.supervised import Process, supervised
from sidecar.sandbox import Egress
from sidecar.sandbox.backend import find_program
from sidecar.sandbox.services import Connections
from sidecar.version import __version__
from sidecar.wire.channel import Sink, Source
from sidecar.worker import site
from sidecar.workspaces.changes import folded
from sidecar.workspaces.layout.layout import LayoutSpec, laid_out
from sidecar.workspaces.manager import WorkspaceManager
from sidecar.workspaces.metadata import Metadata

_run = anyio.to_thread.run_sync


class Worker:
    def __init__(self, source: Source, sink: Sink, tasks: TaskGroup, stack: AsyncExitStack, bound: Bound) -> None:
        self._bound = bound
        self.stream, self._tasks, self._stack = Stream(source, sink, self._handle), tasks, stack
        self._inputs, self._unread = anyio.create_memory_object_stream[bytes](math.inf)
        self._stop, self._stopped, self._at_work = anyio.Event(), anyio.Event(), False
        self._pieces: Iterator[transfer.Batch] = iter(())
        self._egress = Egress(self._may_reach, self._refused, lambda: self._at_work, self._unreachable, Connections())

    async def _handle(self, method: str, params: Json) -> Any:
        if method.startswith("_") or method not in vars(Worker):
            raise Refused(f"this acp-sidecar ({__version__}) does not know {method}; install the same on both sides")
        return await getattr(self, method)(**params)

    async def _may_reach(self, host: str, port: int) -> bool:
        return (await self.stream.request("reach", host=host, port=port)).get("allowed") is True

    def _refused(self, words: str) -> None:
        self._tasks.start_soon(lambda: self.stream.notify("refused", words=words))

    def _unreachable(self, cause: str, seconds: float) -> None:
        self._tasks.start_soon(lambda: self.stream.notify("unreachable", cause=cause, seconds=float(seconds)))

    def _on_excess(self, limit: str) -> None:
        self._tasks.start_soon(lambda: self.stream.notify("excess", limit=limit))

    async def knock(self) -> None:
        """The worker does not speak first, since `kubectl run` loses what is said before it has attached."""
        await self.stream.notify("hello", version=__version__, protocol=PROTOCOL)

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
        self._intake = await _run(lambda: transfer.Intake(site.blobs(), blobs))
        return {"lacking": self._intake.lacking}

    async def take(self, batch: transfer.Batch) -> None:
        await _run(self._intake.take, batch)

    async def open(self, **told: Any) -> Json:
        config = layered(load_config(None), told["settings"], "the other side")
        spec = config.engines.get(told["engine"]["name"]) or AcpEngineSpec.model_validate(told["engine"])
        policy, self._given = Policy.model_validate(told["policy"]), transfer.checked(told["changes"])
        policy = policy.model_copy(update={"env": (*policy.env, *told["forwarded"])})
        if spec.needs_sandbox:
            await require_sandbox(policy)
        sandbox, remark = await sandbox_under(policy)
        folder = await _run(self._stack.enter_context, site.site(told["id"]))
        project, manager = folder / "project" / told["name"], WorkspaceManager(folder / "state")
        await _run(site.lay_out, transfer.checked(told["base"]), project, told["prefix"])
        roots = [project / told["prefix"]]
        meta = Metadata("copy", "", "", child_id=told["child_id"], record_ids=[told["id"]])
        meta.protected = told["protected"]
        meta.fenced = told["fenced"]
        meta.setup = told["setup"]
        plain = LayoutSpec(fence_for(config, None, roots), policy, sandbox)
        set_up = SetUpSpec(meta.setup, meta.child_id, config, manager, plain).on_users_files if meta.setup else None
        worktree = await manager.create(meta, plain.fence, sandbox, set_up, None)
        mounted = await self._stack.enter_async_context(manager.opened(worktree, sandbox.overlays if sandbox else None))
        await _run(site.blobs().write, self._given, worktree.root_in(mounted))
        needs = LayoutSpec(fence_for(config, spec, roots), policy, sandbox, worktree)
        place = await self._stack.enter_async_context(laid_out(manager, needs))
        self._manager = manager
        self._worktree = worktree
        self._for_check = replace(plain, worktree=worktree)
        state = await _run(site.engine_state, told["id"])
        self._job = AgentSpec(
            meta.child_id, spec, config, place.fence, policy, sandbox, model=told["model"], state_folder=state
        )
        paths = {key: list(map(str, getattr(place.fence, key))) for key in ("roots", "readable", "hidden", "read_only")}
        self._bound(config.limits.max_memory_mb, config.limits.max_processes, self._on_excess)
        return paths | {"sandboxed": bool(sandbox), "notes": [remark] if remark else place.notes}

    async def work(self) -> Json:
        work = await _run(site.work_of, self._worktree, self._given)
        files = transfer.spelled({name: change.new for name, change in work.all_changes.items()})
        return {"files": files, "others": folded(list(map(file_name, work.others)))}

    async def give(self, blobs: list[str]) -> None:
        self._pieces = transfer.batches(blobs, self._worktree.store.chunks)

    async def more(self) -> Json:
        return {"batch": await _run(next, self._pieces, [])}

    async def leave(self) -> None:
        with anyio.CancelScope(shield=True):
            await self._stack.aclose()

    # The agent

    async def start(self) -> Json:
        facts: Json = await self._tasks.start(self._hold_agent)
        if error := facts.get("error"):
            raise error
        return facts

    async def _hold_agent(self, task_status: anyio.abc.TaskStatus[Json]) -> None:
        job = self._job
        try:
            async with AsyncExitStack() as stack:
                try:
                    launch = await stack.enter_async_context(prepared(job, self._egress, with_tools=False))
                    argv = launch.wrap(launch.argv, launch.cwd)
                    process = await stack.enter_async_context(
                        supervised(argv, launch.env, launch.cwd, is_agent=True, scratch=launch.scratch)
                    )
                except Exception as error:
                    return task_status.started({"error": error})
                async with task_group() as tasks:
                    self._bridge = _bridge_for(job, tasks)
                    self._bridge.launch = launch
                    keys = [key for key in job.spec.login.keys if launch.env.get(key)]
                    task_status.started({"argv": launch.argv, "keys": keys, "meta": launch.session_meta})
                    for work in (process.drain_stderr, lambda: self._feed(process), lambda: self._relay(process)):
                        tasks.start_soon(work)
                    await self._stop.wait()
                    tasks.cancel_scope.cancel()
        finally:
            self._stopped.set()

    async def _feed(self, process: Process) -> None:
        with suppress(OSError, anyio.BrokenResourceError):
            async for data in self._unread:
                await process.stdin.send(data)

    async def _relay(self, process: Process) -> None:
        async def output() -> None:
            async for data in process.stdout:
                await self.stream.notify("output", data=base64.b64encode(data).decode())

        async def exited() -> None:
            await process.wait()
            await anyio.sleep(1)  # something else may hold its output open

        await first_of(output, exited)
        await self.stream.notify("exited", words=await process.ending(), tail=process.stderr_tail())

    async def input(self, data: str, at_work: bool) -> None:
        self._at_work = at_work
        self._inputs.send_nowait(base64.b64decode(data))

    async def bridge(self, name: str, arguments: Json) -> Any:
        return await self._bridge.serve(name, arguments)

    async def check(self, command: str, is_users: bool) -> Json:
        job = self._job
        setup = self._worktree.meta.setup
        spec = CheckSpec(
            command, job.child_id, job.config, self._manager, self._for_check, self._egress, setup, is_users
        )
        run = CheckRun()
        await run_check(spec, await _run(site.work_of, self._worktree, self._given), run)
        return run.as_json()

    async def stop(self) -> None:
        self._stop.set()
        await self._stopped.wait()


def _bridge_for(job: AgentSpec, tasks: TaskGroup) -> Bridge:
    """The policy has been asked already. The fence is checked again, since only this side can follow its links."""
    job, turn = replace(job, policy=Policy(default="allow")), Turn(Clock(None, None), phase="prompting")
    callbacks, reader = AgentCallbacks(lambda event: None), UpdateReader(job.child_id, job.spec.dialect)
    gate = Gate(job, callbacks, reader, lambda items: None, lambda tool: False, lambda: turn)
    return Bridge(job, callbacks, gate, reader, tasks, lambda limit: None)


async def serve(source: Source, sink: Sink, quit: anyio.Event) -> None:
    stack = AsyncExitStack()
    try:
        async with grouped(set()) as bound, task_group() as tasks:
            worker = Worker(source, sink, tasks, stack, bound)
            worker.stream.live.set()
            await first_of(worker.stream.run, quit.wait)
            tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await stack.aclose()
