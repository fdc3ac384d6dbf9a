"""The tool bridge: `fs/*` and `terminal/*`, each checked, then served by the editor, the host or the environment."""

import re
import shlex
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import anyio
from anyio.abc import TaskGroup

from sidecar.agents.requests.gate import Gate
from sidecar.agents.requests.terminals import MAX_TERMINALS, CommandRunner, Terminal
from sidecar.agents.spec import AgentCallbacks, AgentSpec, Editor
from sidecar.agents.stream.reader import UpdateReader
from sidecar.agents.tool_bridge import called
from sidecar.base.jsonio import Json, as_object, as_objects, as_text, dig
from sidecar.base.text import one_line, whole
from sidecar.config.engine import BridgePart
from sidecar.environments.errors import MAX_FILE_BYTES, OffLimits, TooLarge
from sidecar.environments.protocol import AgentProcess, Collect
from sidecar.events import WRITING_KINDS, ToolKind
from sidecar.history.rows import new_id
from sidecar.permissions.commands import command_line, script_of
from sidecar.permissions.judge import Action
from sidecar.permissions.policy import can_allow
from sidecar.process.supervised import shell
from sidecar.wire import sdk
from sidecar.wire.peer import INTERNAL_ERROR, INVALID_PARAMS, NOT_FOUND, RpcError, no_such_method

_T = TypeVar("_T")
REFUSED = 403
_KINDS: dict[BridgePart, ToolKind] = {"read": "read", "write": "edit", "terminal": "execute"}
_CAPABILITIES: dict[BridgePart, str] = {"read": "fs.readTextFile", "write": "fs.writeTextFile", "terminal": "terminal"}
_TERMINAL_METHODS = ("terminal/output", "terminal/wait_for_exit", "terminal/kill", "terminal/release")


def offered_parts(spec: AgentSpec, host: AgentCallbacks) -> frozenset[BridgePart]:
    return frozenset(
        part
        for part in spec.engine.bridge
        if spec.policy
        and can_allow(spec.policy, _KINDS[part], sandboxed=spec.sandboxed)
        and (host.tool_bridge is None or getattr(host.tool_bridge, part))
    )


class Bridge:
    process: AgentProcess

    def __init__(
        self,
        spec: AgentSpec,
        host: AgentCallbacks,
        gate: Gate,
        reader: UpdateReader,
        tasks: TaskGroup,
        on_excess: Callable[[str], None],
    ) -> None:
        self._spec = spec
        self._host = host
        self._gate = gate
        self._reader = reader
        self._tasks = tasks
        self._on_excess = on_excess
        self._terminals: dict[str, Terminal | None] = {}  # None: it is the editor's
        self._used: set[tuple[str, BridgePart]] = set()

    async def serve(self, method: str, params: Json) -> Any:
        try:
            if method == "fs/read_text_file":
                return await self._read(params)
            if method == "fs/write_text_file":
                return await self._write(params)
            if method == "terminal/create":
                return await self._create(params)
            if method in _TERMINAL_METHODS:
                return await self._terminal(method, params)
        except OffLimits as error:
            raise RpcError(REFUSED, f"Refused: {error}") from None
        except TooLarge as error:
            raise self._excess(str(error)) from None
        except OSError as error:
            if isinstance(error, FileNotFoundError):
                code = NOT_FOUND
            else:
                code = INTERNAL_ERROR
            raise RpcError(code, one_line(f"{error.strerror or error}: {params.get('path', '')}")) from None
        raise no_such_method(method)

    async def release_all(self) -> None:
        """End every command. Nothing that a turn started runs on after it."""
        self._used.clear()
        terminals = self._terminals
        self._terminals = {}
        for terminal in filter(None, terminals.values()):
            terminal.kill()
        for terminal_id, ours in terminals.items():
            with anyio.move_on_after(3), suppress(RpcError, ConnectionError):
                if ours:
                    await ours.ended.wait()
                elif self._host.editor:
                    await self._host.editor.request("terminal/release", {"terminalId": terminal_id})

    def running_output(self) -> str:
        """Of the newest command that still runs here."""
        running = [each for each in self._terminals.values() if each and not each.ended.is_set()]
        return running[-1].tail() if running else ""

    def _excess(self, limit: str) -> RpcError:
        self._on_excess(limit)
        return RpcError(REFUSED, f"Refused: {limit}")

    def _editor_for(self, part: BridgePart) -> Editor | None:
        editor = self._host.editor
        if editor and not self._spec.sandboxed and dig(editor.capabilities, _CAPABILITIES[part]):
            return editor
        return None

    async def _permit(
        self, part: BridgePart, path: str, raw_input: Json | None = None, text: str | None = None
    ) -> Path:
        """Check one use of the bridge, and return `path` with its links resolved."""
        if self._host.tool_bridge and not getattr(self._host.tool_bridge, part):
            raise RpcError(REFUSED, f"Refused: the host offers no {part} bridge")
        if part != "read" and not (self._spec.is_lead or self._gate.turn.running):
            raise RpcError(REFUSED, "Refused: no turn is running")  # no outcome would account for it
        fence = self._spec.fence
        write = part == "write"
        command = as_text(as_object(raw_input).get("command"))
        inside = not fence.objection(path, write=write)
        calls = []
        if inside:
            calls = list(self._reader.open_calls.values())
        approved = next((call for call in calls if self._covers(call.id, call.approved, part, path, command)), None)
        if approved and not self._gate.turn.stop and not as_object(raw_input).get("env"):
            self._used.add((approved.id, part))
        else:
            ruling = await self._gate.decide(Action((_KINDS[part],), (path,), raw_input, text))
            if ruling is None or ruling.decision != "allow":
                raise RpcError(REFUSED, one_line(f"Refused: {ruling.reason if ruling else 'the turn was stopped'}"))
            for call in calls:
                if self._covers(call.id, call.action(), part, path, command):  # it did not ask, but was allowed this
                    if write:
                        call.bridged |= WRITING_KINDS
                    else:
                        call.bridged |= {_KINDS[part]}
        real = fence.resolve(path)
        if objection := fence.objection_to_resolved(real, write=write):
            raise RpcError(REFUSED, one_line(f"Refused: {path} {objection}"))
        return real

    def _covers(self, call_id: str, action: Action | None, part: BridgePart, path: str, command: str) -> bool:
        """Whether this use is what a call said that it would do. A call that gave no particulars covers one use."""
        fitting = {_KINDS[part]} | (WRITING_KINDS if part != "terminal" else set())
        if action is None or fitting.isdisjoint(action.kinds):
            return False
        first = (call_id, part) not in self._used
        if part == "terminal":
            said = command_line(action.raw_input)
            return first and (said is None or _same_command(said, command))
        fence = self._spec.fence
        named = [fence.resolve(each) for each in action.paths if not fence.objection(each, write=False)]
        return fence.resolve(path) in named if action.paths else first

    async def _read(self, params: Json) -> Any:
        line = _field(params, "line", int, 1)
        limit = _field(params, "limit", int, -1)
        real = await self._permit("read", _path(params, "path"))
        fence = self._spec.fence
        if stand_in := fence.present_stand_in(real) or fence.stand_ins.get(real):
            text = stand_in.decode(errors="replace")
        elif editor := self._editor_for("read"):
            return await editor.request("fs/read_text_file", params)
        elif self._host.tool_bridge and self._host.tool_bridge.read:
            text = await called(self._host.tool_bridge.read, str(real))
        else:
            text = await self._spec.environment.read_text(real)
        if line > 1 or limit >= 0:
            lines = re.findall(r"[^\n]*\n|[^\n]+", text)[max(line - 1, 0) :]
            text = "".join(lines if limit < 0 else lines[:limit])
        return sdk.dump(sdk.schema.ReadTextFileResponse(content=text))

    async def _write(self, params: Json) -> Any:
        content = whole(_field(params, "content", str))
        if len(content.encode()) > MAX_FILE_BYTES:
            raise TooLarge
        real = await self._permit("write", _path(params, "path"), text=content)
        if editor := self._editor_for("write"):
            await editor.request("fs/write_text_file", params)
        elif self._host.tool_bridge and self._host.tool_bridge.write:
            await called(self._host.tool_bridge.write, str(real), content)
        else:
            await self._spec.environment.write_text(real, content)
        self._gate.turn.changed_files[str(real)] = None
        return {}

    async def _create(self, params: Json) -> Any:
        command = _field(params, "command", str)
        args = _field(params, "args", list, [])
        keep = _field(params, "outputByteLimit", int, -1)
        env = {as_text(each.get("name")): as_text(each.get("value")) for each in as_objects(params.get("env"))}
        if not (command and all(isinstance(arg, str) for arg in args)):
            raise RpcError(INVALID_PARAMS, "A terminal needs a command, and args that are strings")
        # Some agents send a whole command line as the command.
        is_program = self._spec.environment.has_program(command)
        if not args and re.search(r"\s", command) and not is_program:
            argv = shell(command)
        else:
            argv = [command, *args]
        if params.get("cwd") is not None:
            folder = _path(params, "cwd")
        else:
            folder = str(self._spec.cwd)
        cwd = await self._permit(
            "terminal", folder, {"command": script_of(argv), "env": env} if env else {"command": script_of(argv)}
        )
        if len(self._terminals) >= MAX_TERMINALS:
            raise self._excess(f"more than the limit of {MAX_TERMINALS} terminals are open")
        if editor := self._editor_for("terminal"):
            reply = await editor.request("terminal/create", params | {"cwd": str(cwd)})
            self._terminals[as_text(as_object(reply).get("terminalId"))] = None
            return reply
        terminal_id = f"terminal-{new_id()}"
        terminal = Terminal(self._runner(argv, cwd, env), keep if keep >= 0 else None, self._on_excess)
        self._terminals[terminal_id] = terminal
        self._tasks.start_soon(terminal.run)
        return sdk.dump(sdk.schema.CreateTerminalResponse(terminal_id=terminal_id))

    def _runner(self, argv: list[str], cwd: Path, env: dict[str, str]) -> CommandRunner:
        hosted = self._host.tool_bridge and self._host.tool_bridge.terminal
        if not hosted:
            return partial(self.process.execute, argv, cwd, env)

        async def run(collect: Collect) -> int:
            code, output = await called(hosted, argv, str(cwd), env)
            await collect(whole(output).encode())
            return code

        return run

    async def _terminal(self, method: str, params: Json) -> Any:
        terminal_id = _field(params, "terminalId", str)
        if terminal_id not in self._terminals:
            raise RpcError(NOT_FOUND, "Unknown terminal")
        if method == "terminal/release":
            terminal = self._terminals.pop(terminal_id)
        else:
            terminal = self._terminals[terminal_id]
        if terminal is None:
            assert self._host.editor
            return await self._host.editor.request(method, params)
        if method == "terminal/output":
            return terminal.output()
        if method != "terminal/wait_for_exit":
            terminal.kill()
        await terminal.ended.wait()
        if method != "terminal/wait_for_exit":
            return {}
        return terminal.exit_status()


def _field(params: Json, name: str, kind: type[_T], default: _T | None = None) -> _T:
    value = params.get(name)
    if value is None:
        value = default
    if type(value) is not kind:
        raise RpcError(INVALID_PARAMS, f"{name} must be of type {kind.__name__}")
    return value


def _path(params: Json, name: str) -> str:
    path = _field(params, name, str)
    if not Path(path).is_absolute():
        raise RpcError(INVALID_PARAMS, f"{name} must be absolute")
    return path


def _same_command(approved: str, requested: str) -> bool:
    """The same text, or the approved words run with no shell."""
    try:
        return requested in (approved, script_of(shlex.split(approved)))
    except ValueError:
        return requested == approved
