"""A child's own home folder and engine state: what is shown in them, and what is copied. It blocks."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from sidecar.config.reading import variables_in
from sidecar.environments.local.launching.settings_for_child import needed_by_settings, opened
from sidecar.environments.local.launching.spec import LocalSpec
from sidecar.permissions.fence import Fence
from sidecar.sandbox import Confinement
from sidecar.sandbox.caches import cache_paths
from sidecar.sandbox.homes import HOME_VARIABLES, home_of, outermost, own_homes, personal_folders
from sidecar.sandbox.installations import for_programs, toolchains
from sidecar.sandbox.tool_settings import tool_settings


def links_for(terms: Confinement, paths: Iterable[Path]) -> dict[Path, Path]:
    return terms.view.links_to(dict.fromkeys(paths))


def with_own_home(
    terms: Confinement,
    spec: LocalSpec,
    env: Mapping[str, str],
    state: list[Path],
    chosen: Iterable[Path],
    scratch: Path,
) -> Confinement:
    """An empty home folder, and a state of its own. `chosen` is what the engine's own variables name."""
    fence = terms.fence
    real = terms.view.real
    roots = [*fence.roots, *map(real, fence.roots)]
    spelled_homes = own_homes(env)
    homes = [home for home in outermost(map(real, spelled_homes)) if not any(map(home.is_relative_to, roots))]
    own_state = [real(folder) for folder in state if folder not in terms.shared]
    private = {home: scratch / "home" / str(number) for number, home in enumerate(homes)}
    for folder in own_state:
        private[folder] = (spec.state_folder or scratch / "state").joinpath(*folder.parts[1:])
    personal = (*personal_folders(), *homes, *fence.copied)  # what still leads to the original must fail
    settings, whole = opened(terms.own_settings, [*terms.needed_files, *terms.stand_ins])
    holders = {each for folder in (*personal, *own_state) for each in (folder, *folder.parents)}

    def is_users_own(path: Path) -> bool:
        """Whether showing it would show a whole home, or settings and state that the child has copies of."""
        return path in settings or real(path) in holders

    home = real(home_of(env))
    programs = [path for path in terms.programs if not is_users_own(path)]
    needed = needed_by_settings(spec.engine.footprint, env)
    outside = [path for path in (*programs, *needed) if not any(map(path.is_relative_to, roots))]
    shown = [*toolchains(env, personal, roots), *for_programs(outside, home), *needed, *chosen]
    shown = [path for path in dict.fromkeys(shown) if not is_users_own(path)] + whole
    logins = [path for path in terms.granted if not (is_users_own(path) or _is_saved(path, own_state))]
    tools = {file: data for file, data in tool_settings().items() if not _may_read(fence, file)}
    names = {*HOME_VARIABLES, *variables_in(" ".join(spec.engine.footprint.state))}
    caches = filter(os.path.exists, cache_paths())
    return replace(
        terms,
        personal=personal,
        private=private,
        variables={name: real(env[name]) for name in names if os.path.isabs(env.get(name, ""))} | {"HOME": home},
        own_settings=settings,
        programs=tuple(programs),
        toolchains=(*shown, *(path for path in settings if _is_elsewhere(real(path.parent), private))),
        granted=tuple(logins),
        stand_ins=tools | terms.stand_ins,
        links=links_for(terms, [*spelled_homes, *state, *caches, *tools, *(path.parent for path in settings)]),
    )


def _is_saved(login: Path, state: list[Path]) -> bool:
    return login.is_file() and any(map(login.resolve().is_relative_to, state))


def _is_elsewhere(folder: Path, private: Iterable[Path]) -> bool:
    return not any(map(folder.is_relative_to, private))


def _may_read(fence: Fence, file: Path) -> bool:
    return fence.rules.access(fence.view.real(file)) != "none"
