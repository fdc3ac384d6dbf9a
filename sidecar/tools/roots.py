"""Finding the project for an `acp-sidecar mcp` that its client has started somewhere else. It blocks."""

import os
from pathlib import Path
from urllib.parse import urlsplit

from sidecar.base.jsonio import Json, as_objects, as_text
from sidecar.workspaces.layout.fences import repository_around


def is_project(folder: Path) -> bool:
    return not Path.home().resolve().is_relative_to(folder.resolve()) and bool(repository_around(folder))


def root_to_move_to(cwd: Path, listed: Json) -> Path | None:
    """The first folder in the result of `roots/list`, unless `cwd` lies in one of them."""
    from urllib.request import url2pathname

    roots = []
    for root in as_objects(listed.get("roots")):
        try:
            address = urlsplit(as_text(root.get("uri")))
        except ValueError:
            continue
        path = url2pathname(address.path)
        is_local = address.scheme == "file" and address.netloc in ("", "localhost")
        if is_local and os.path.isabs(path) and os.path.isdir(path):
            roots.append(Path(path).resolve())
    if any(map(cwd.resolve().is_relative_to, roots)):
        return None
    return next(iter(roots), None)
