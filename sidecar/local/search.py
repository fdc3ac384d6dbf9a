"""A bounded search for plain text. ACP has no bridge method for it, so the engine walks the folder itself."""

import os
import stat
from collections.abc import Iterator

from sidecar.local.cancel import CancelToken

MAX_MATCHES = 200
MAX_FILES = 20_000
MAX_FILE_BYTES = 2_000_000
MAX_LINE_CHARS = 200


def search(text: str, root: str, cwd: str, token: CancelToken) -> str:
    """Matching lines as `path:line: text`, with paths relative to `cwd` where they are inside it."""
    matches: list[str] = []
    for count, path in enumerate(_files(root)):
        token.check()
        if count == MAX_FILES:
            return "\n".join([*matches, f"[stopped after {MAX_FILES:,} files]"])
        for number, line in enumerate(_text_of(path).split("\n"), start=1):
            if text in line:
                if len(matches) == MAX_MATCHES:
                    return "\n".join([*matches, f"[stopped after {MAX_MATCHES} matches]"])
                matches.append(f"{path.removeprefix(cwd + os.sep)}:{number}: {line.strip()[:MAX_LINE_CHARS]}")
    return "\n".join(matches) or "No matches."


def _files(root: str) -> Iterator[str]:
    if not stat.S_ISDIR(os.stat(root).st_mode):
        yield root
    for folder, folders, names in os.walk(root):
        folders[:] = sorted(name for name in folders if name != ".git")
        yield from (os.path.join(folder, name) for name in sorted(names) if name != ".git")


def _text_of(path: str) -> str:
    """Nothing for a link, a special, large or binary file, or one that cannot be read."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode) or status.st_size > MAX_FILE_BYTES:
            return ""
        with open(path, "rb") as file:
            data = file.read()
    except OSError:
        return ""
    return "" if b"\0" in data else data.decode(errors="replace")
