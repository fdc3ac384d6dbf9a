"""The file system that bubblewrap shows to an agent."""

import os
import stat
import threading
from collections.abc import Iterable, Iterator
from functools import cache
from pathlib import Path
from typing import Literal

from sidecar.base.view import View
from sidecar.sandbox.placeholders import is_placeholder
from sidecar.sandbox.terms import Confinement

Mode = Literal["read", "write", "hide", "fresh"]
_FRESH = ("/tmp", "/run")  # where other programs keep their sockets, which a read-only mount would not shut
_SEARCH_DEPTH, _SEARCH_FOLDERS = 4, 3000
_NOT_SEARCHED = frozenset({".git", "node_modules", "__pycache__", "site-packages", "target"})
_searching, _latest_search = threading.Lock(), dict[object, list[Path]]()


class Mounts:
    """A mode for each path. The deepest path that covers a file decides."""

    def __init__(self, view: View, blank: Path) -> None:
        """`blank` is shown in the place of each placeholder."""
        self.view, self.blank = view, blank
        self.real = cache(view.real)
        """As things stood when it was first asked."""
        self.modes: dict[Path, Mode] = {Path("/"): "read"}
        self.links: dict[Path, Path] = dict(view.links)
        self.stand_ins: dict[Path, Path] = {}
        self.sockets: dict[Path, Path] = {}
        """For each socket that it may connect to, the one of ours that leads there."""
        self.identities: dict[Path, tuple[int, ...]] = {}
        """Of what is on the disk at and above each mount. A mount does not follow a file that is replaced."""

    def covering(self, path: Path) -> tuple[Path, Mode]:
        while path not in self.modes:
            path = path.parent
        return path, self.modes[path]

    def set(self, paths: Iterable[Path], mode: Mode, *, only_over: tuple[Mode, ...] | None = None) -> None:
        for path in map(self.real, paths):
            if os.path.exists(self.view.at(path)) and (only_over is None or self.covering(path)[1] in only_over):
                self.modes[path] = mode

    def keep_links(self, paths: Iterable[Path]) -> None:
        """Make again the links that a fresh folder lacks. NixOS and `fnm` put programs on the PATH that way."""
        for path in sorted(paths):
            lost = ".." not in path.parts and self.covering(path)[1] == "fresh"
            if lost and self.view.real(path) != path and self.links.keys().isdisjoint(path.parents):
                self.links[path] = self.view.real(path)

    def pin_parents(self) -> None:
        """A mount point cannot be renamed, but the folder above it can, which would take the protection along.

        Not above a layer, which protects nothing: a file cannot be renamed across a mount point either.
        """
        above = {parent for path in self.modes.keys() - {*self.view.private} for parent in path.parents}
        self.set(above, "write", only_over=("write",))

    def arguments(self) -> list[str]:
        args, sealed = [], []
        for path, mode in sorted(self.modes.items(), key=lambda item: len(item[0].parts)):
            name, here = str(path), self.view.at(path)
            if self.view.real(path) != path or not here.exists():  # it was changed from outside since the plan
                continue
            if mode in ("read", "hide") and is_placeholder(here):
                args += ["--ro-bind", str(self.blank), name]
            elif mode in ("read", "write"):
                args += ["--ro-bind" if mode == "read" else "--bind", str(self.view.source(path)), name]
            elif here.is_dir():
                args += ["--tmpfs", name]
                sealed += ["--remount-ro", name] if mode == "hide" else []
            else:
                args += ["--ro-bind", os.devnull, name]
            if name == "/":
                args += ["--dev", "/dev", "--proc", "/proc"]
        for link, target in self.links.items():
            if self.covering(link)[1] in ("hide", "fresh"):
                args += ["--symlink", str(target), str(link)]
        for path, copy in self.stand_ins.items():
            if self.view.at(path).is_file() and self.covering(path)[1] in ("read", "write"):
                args += ["--ro-bind", str(copy), str(path)]
        for path, forward in self.sockets.items():
            args += ["--ro-bind", str(forward), str(path)]
        return args + sealed


def plan(terms: Confinement, scratch: Path, anew: bool = False) -> Mounts:
    """`anew`: an agent has been at work since the view was made."""
    mounts = Mounts(view := terms.view, _ignored_folder(scratch))
    real, roots = mounts.real, [*map(mounts.real, terms.roots)]
    inside = {*map(real, terms.hidden)} - {parent for root in roots for parent in root.parents}

    def unless_hidden(paths: Iterable[Path]) -> list[Path]:
        return [path for path in map(real, paths) if inside.isdisjoint((path, *path.parents))]

    mounts.set(map(Path, _FRESH), "fresh")
    for path in (*terms.programs, *terms.surroundings):
        mounts.set(_installation(path, real(path)), "read", only_over=("fresh",))
    mounts.set(terms.hidden, "hide", only_over=("read",))
    mounts.set(terms.readable, "read", only_over=("hide", "fresh"))
    mounts.set(roots, {"none": "hide", "read": "read", "write": "write"}[terms.access])  # type: ignore[arg-type]
    mounts.set(unless_hidden([*view.private, *terms.open_roots, *terms.writable]), "write")
    mounts.set(terms.state, "write")
    mounts.set(view.shown, "read")
    mounts.set(inside, "hide", only_over=("read", "write"))
    if terms.access == "none":
        needed = [path for path in map(real, terms.programs) if mounts.covering(path)[0] in roots and path not in roots]
        mounts.set(needed, "read")
    tops = [*terms.open_roots, *map(real, terms.writable), *filter(terms.is_private, map(real, terms.readable))]
    named = _named_in(view, tuple((top, terms.names_kept_in(top)) for top in dict.fromkeys(tops)), anew)
    mounts.set([*terms.read_only, *terms.own_settings, *named], "read", only_over=("write",))
    for number, path in enumerate(dict.fromkeys(map(real, terms.hosts.sockets))):
        if mounts.covering(path)[1] in ("fresh", "hide") or terms.is_private(path) or view.at(path).exists():
            mounts.sockets[path] = scratch / f"socket-{number}"
    mounts.set(set(map(real, _sockets())) - mounts.sockets.keys(), "hide", only_over=("read", "write"))
    mounts.set(terms.granted, "read", only_over=("hide", "fresh"))
    mounts.set([scratch], "read")
    mounts.pin_parents()
    by_real_folder = [real(path.parent) / path.name for path in terms.surroundings]  # /var/run leads to /run
    mounts.keep_links([*terms.roots, *terms.programs, *terms.surroundings, *by_real_folder, *terms.hosts.sockets])
    for number, (path, text) in enumerate(terms.stand_ins.items()):
        mounts.stand_ins[real(path)] = copy = scratch / f"stand-in-{number}"
        copy.write_text(text, encoding="utf-8")
    mounted = {each for path in (*mounts.modes, *mounts.stand_ins) for each in (path, *path.parents)}
    mounts.identities = {path: _identity(path) for path in mounted}
    return mounts


def _identity(path: Path) -> tuple[int, ...]:
    try:
        found = path.lstat()
    except OSError:
        return ()
    if stat.S_ISDIR(found.st_mode) and is_placeholder(path):  # they come and go
        return ()
    return found.st_dev, found.st_ino, 0 if stat.S_ISDIR(found.st_mode) else found.st_ctime_ns  # a number is reused


def _ignored_folder(scratch: Path) -> Path:
    """`git clean -d` and `git stash -u` would try to remove an empty one, and fail on its mount."""
    (folder := scratch / "blank").mkdir(exist_ok=True)
    (folder / ".gitignore").write_text("*\n")
    return folder


def _installation(*paths: Path) -> Iterator[Path]:
    """A program under /tmp needs its neighbours, so the whole of its top folder there stays in sight."""
    for each in paths:
        in_run = each.parts[1:3] in (("run", "media"), ("run", "wrappers"))  # removable disks; programs on NixOS
        if in_run or (len(each.parts) > 2 and each.parts[1] == "tmp" and not _is_socket(each)):
            yield Path(*each.parts[:3])
        elif each.parts[1:2] == ("run",) and (each.is_file() or each.parts[2:3] == ("secrets",)):
            yield each  # containers keep certificates and tokens there


def _named_in(view: View, tops: tuple[tuple[Path, tuple[str, ...]], ...], anew: bool) -> list[Path]:
    """Attempts that begin with the same files share one search, which is most of a plan for a large project."""
    found = (path for top, names in tops for path in _named(view, top, names))
    if anew or not view.pristine:
        return list(found)
    with _searching:
        if (key := (view.pristine, tops)) not in _latest_search:
            _latest_search.clear()
            _latest_search[key] = list(found)
        return _latest_search[key]


def _named(view: View, root: Path, names: tuple[str, ...]) -> Iterator[Path]:
    """The protected names near the top of a project: those of nested repositories and packages too."""
    wanted, level, budget = {name.rstrip("/") for name in names}, [str(root)], _SEARCH_FOLDERS
    for depth in range(1, _SEARCH_DEPTH + 1):
        level, folders = [], level[:budget]
        budget -= len(folders)
        for folder in folders:
            try:
                if depth == _SEARCH_DEPTH:  # most of the files are here
                    yield from (Path(folder, name) for name in wanted.intersection(os.listdir(view.name_at(folder))))
                    continue
                entries = list(os.scandir(view.name_at(folder)))
            except OSError:
                continue
            for entry in entries:
                if entry.name in wanted:
                    yield Path(folder, entry.name)
                elif entry.is_dir(follow_symlinks=False) and entry.name not in _NOT_SEARCHED:
                    level.append(f"{folder}/{entry.name}")


def _is_socket(path: Path) -> bool:
    try:
        return stat.S_ISSOCK(path.stat().st_mode)
    except OSError:
        return False


def _sockets() -> list[Path]:
    """The sockets that programs on this machine listen on now, such as a container daemon's in the home folder."""
    try:
        rows = [line.split(None, 7) for line in Path("/proc/net/unix").read_text(errors="replace").splitlines()]
    except OSError:
        return []
    paths = {Path(row[7]) for row in rows if len(row) == 8 and row[7].startswith("/")}
    return [path for path in paths if _is_socket(path) and path.parts[1] != "dev"]
