"""A session's files and commands: through the client's bridge where it offers one, else directly."""

import contextlib
import os
import signal
import sys

from sidecar.local import direct
from sidecar.local.direct import MAX_TEXT, Finished
from sidecar.local.rpc import Cancelled, CancelToken, Json, Peer, RpcError, as_object
from sidecar.local.steps import StepFailed

_SHELL = ["cmd", "/c"] if sys.platform == "win32" else ["sh", "-c"]
_CLEAN_UP_S = 1.0


class Workspace:
    def __init__(self, client: Peer, capabilities: Json, session_id: str, cwd: str) -> None:
        self.cwd = os.path.normpath(cwd)
        self._client = client
        self._session = {"sessionId": session_id}
        self._fs = as_object(capabilities.get("fs"))
        self._has_terminal = bool(capabilities.get("terminal"))

    def absolute(self, path: str) -> str:
        with contextlib.suppress(ValueError):  # No user has such a name; using the path reports what is wrong with it.
            path = os.path.expanduser(path)
        return os.path.normpath(os.path.join(self.cwd, path))

    def old_text(self, path: str) -> str | None:
        """What a write would replace. It is read before permission is given, so only inside the project."""
        with contextlib.suppress(OSError, ValueError, StepFailed):
            if os.path.realpath(path).startswith(os.path.join(os.path.realpath(self.cwd), "")):
                return direct.read_file(path)
        return None

    def read(self, path: str, token: CancelToken) -> str:
        if self._fs.get("readTextFile"):
            text = str(
                self._client.call("fs/read_text_file", {**self._session, "path": path}, token).get("content", "")
            )
        else:
            text = direct.read_file(path)
        if len(text) <= MAX_TEXT:
            return text
        return f"{text[:MAX_TEXT]}\n[cut after {MAX_TEXT:,} characters]"

    def write(self, path: str, text: str, token: CancelToken) -> None:
        if self._fs.get("writeTextFile"):
            self._client.call("fs/write_text_file", {**self._session, "path": path, "content": text}, token)
        else:
            direct.write_file(path, text)

    def run(self, command: str, token: CancelToken) -> Finished:
        """Run a shell command. Cancelling kills it; its terminal is released whatever happens."""
        if not self._has_terminal:
            return direct.run_command(command, self.cwd, token)
        launch = {"command": _SHELL[0], "args": [*_SHELL[1:], command], "cwd": self.cwd, "outputByteLimit": MAX_TEXT}
        created = self._client.call("terminal/create", self._session | launch, token, on_late=self._release_late)
        terminal = self._terminal(created)
        try:
            status = self._client.call("terminal/wait_for_exit", terminal, token)
            printed = self._client.call("terminal/output", terminal, token)
        except Cancelled:
            self._clean_up("terminal/kill", terminal)
            raise
        finally:
            self._clean_up("terminal/release", terminal)
        return Finished(_exit_code(status), str(printed.get("output", "")), bool(printed.get("truncated")))

    def _terminal(self, created: Json) -> Json:
        return {**self._session, "terminalId": str(created.get("terminalId"))}

    def _release_late(self, created: Json) -> None:
        self._client.request("terminal/release", self._terminal(created))

    def _clean_up(self, method: str, terminal: Json) -> None:
        # Shielded from the turn's cancel, and bounded. A failure leaves nothing more to try.
        with contextlib.suppress(RpcError):
            self._client.call(method, terminal, CancelToken(), timeout_s=_CLEAN_UP_S)


def _exit_code(status: Json) -> int:
    code = status.get("exitCode")
    if isinstance(code, int):
        return code
    return 128 + signal.Signals.__members__.get(str(status.get("signal")), 0)
