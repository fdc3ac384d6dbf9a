"""The editor's unsaved buffers, which a change on the disk would cross."""

from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import anyio

from sidecar.agents.spec import Editor
from sidecar.base.jsonio import dig
from sidecar.wire.peer import RpcError

_PATIENCE_S = 10
_LARGEST = 2 << 20


async def unsaved(editor: Editor | None, paths: Iterable[Path]) -> list[Path]:
    """Those that the editor reads otherwise than the disk does. ACP has no other way to ask."""
    found: list[Path] = []
    if editor and dig(editor.capabilities, "fs.readTextFile") is True:
        with anyio.move_on_after(_PATIENCE_S):
            for path in paths:
                with suppress(OSError, UnicodeError, RpcError):
                    if path.is_file() and not path.is_symlink() and path.stat().st_size <= _LARGEST:
                        saved = await anyio.Path(path).read_text("utf-8")
                        if "\0" not in saved:
                            held = dig(await editor.request("fs/read_text_file", {"path": str(path)}), "content")
                            if isinstance(held, str) and _lines(held) != _lines(saved):
                                found.append(path)
    return found


def _lines(text: str) -> list[str]:
    """Editors drop the byte order mark, and end lines and files in their own ways."""
    return text.removeprefix("\ufeff").rstrip("\r\n").splitlines()
