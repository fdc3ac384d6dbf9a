"""What an agent would take from the project if the user ran it there, and loses to its strict profile or sandbox."""

import glob
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path

from sidecar.base.view import View
from sidecar.config.protected import expand_paths
from sidecar.environments.local.launching.own_settings import content_of, folders_up, names_in, text_of, value_in
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.permissions.policy import can_see

_MAX_FILES = 200
_MAX_CHARS = 100_000


def _in_sight(spec: LocalSpec, paths: Iterable[Path]) -> Iterator[tuple[Path, Path]]:
    """Each with the place where we can read it. We run outside the sandbox, so no link may lead us to a secret."""
    fence = replace(spec.fence, readable=(*spec.fence.readable, Path(spec.cwd.anchor)))
    if spec.policy is None or can_see(spec.policy):
        for path in paths:
            if fence.objection(str(path), write=False) is None:
                yield path, fence.view.at(fence.view.real(path))


def login_variables(spec: LocalSpec, env: Mapping[str, str]) -> dict[str, str]:
    """From the nearest file that sets any."""
    login = spec.engine.login
    names = [name for name in login.env_files if not name.startswith(("~", "$", "/"))]
    near = (folder / name for folder in folders_up(spec.cwd, past_repository=True) for name in names)
    on_disk = replace(spec, fence=replace(spec.fence, view=View()))  # a worktree has only stand-ins
    for file in (*(place for _, place in _in_sight(on_disk, near)), *expand_paths(login.env_files, env)):
        content = content_of(file)
        if found := {name: str(content[name]) for name in login.env_names if content.get(name)}:
            return found
    return {}


def _is_no_way_out(path: Path, spec: LocalSpec) -> bool:
    """A link or a pattern in the project must not lead us to a file that the child cannot read."""
    real = spec.fence.view.real(path)
    is_above = real.parent in spec.fence.view.real(spec.cwd).parents and real.name == path.name and real.suffix == ".md"
    return real not in spec.fence.stand_ins and (is_above or spec.fence.rules.access(real) != "none")


def rules_text(spec: LocalSpec) -> str:
    """The outermost first, so that the nearest has the last word."""
    rules = spec.engine.strict.rules
    view = spec.fence.view
    folders = folders_up(spec.cwd, past_repository=rules.past_repository)[::-1]

    def matching(patterns: Iterable[str], folders: list[Path]) -> list[Path]:
        return [
            folder / name
            for folder in folders
            for pattern in patterns
            for name in sorted(
                islice(glob.iglob(pattern, root_dir=view.at(view.real(folder)), recursive=True), _MAX_FILES)
            )
        ]

    by_name = (matching([name], folders) for name in rules.first_of)
    files = [*next(filter(None, by_name), []), *matching(rules.above, folders[:-1]), *matching(rules.all_of, folders)]
    for source in rules.named_in:
        for _, place in _in_sight(spec, (folder / source.file for folder in folders)):
            files += matching(names_in(value_in(place, source.at)), folders)
    inside = [path for path in files[:_MAX_FILES] if _is_no_way_out(path, spec)]
    texts = {path: text_of(place).strip()[:_MAX_CHARS] for path, place in _in_sight(spec, inside)}
    return "".join(f"Instructions from {path}:\n\n{text}\n\n" for path, text in texts.items() if text)
