"""The file system that bubblewrap shows to an agent."""

import os
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import Literal

from sidecar.base.view import View
from sidecar.sandbox.backend import Confinement
from sidecar.sandbox.placeholders import is_placeholder
from sidecar.sandbox.private import PrivateFolders

Mode = Literal["read", "write", "hide", "fresh", "private"]
_FRESH = ("/tmp", "/run")  # where other programs keep their sockets, which a read-only mount would not shut
_OUT_OF_SIGHT: tuple[Mode, ...] = ("hide", "fresh", "private")
_SEARCH_IN_LAYERS = (4, 3000)
_SEARCH_ON_DISK = (100, 50_000)
"""How deep, and in how many folders, protected names are sought. `apply` guards what is written in a layer."""
_NOT_SEARCHED = frozenset({".git", "node_modules", "__pycache__", "site-packages", "target"})
_searching = threading.Lock()
_latest_search: dict[object, list[Path]] = {}


class Mounts:
    """A mode for each path. The deepest path that covers a file decides."""

    def __init__(self, view: View, blank: Path) -> None:
        """`blank` is shown in the place of each placeholder."""
        self.view = view
        self.blank = blank
        self.real = cache(view.real)
        """As things stood when it was first asked."""
        self.modes: dict[Path, Mode] = {Path("/"): "read"}
        self.sources: dict[Path, Path] = {}
        """What is mounted at these paths in place of the user's own."""
        self.links: dict[Path, Path] = dict(view.links)
        self.sockets: dict[Path, Path] = {}
        """For each socket that it may connect to, the one of ours that leads there."""
        self.protected: list[Path] = []
        """The files and folders that have a protected name."""
        self.identities: dict[Path, tuple[int, ...]] = {}
        """Of what is on the disk at and above each mount. A mount does not follow a file that is replaced."""

    def covering(self, path: Path) -> tuple[Path, Mode]:
        while path not in self.modes:
            path = path.parent
        return path, self.modes[path]

    def set(self, paths: Iterable[Path], mode: Mode, *, only_over: tuple[Mode, ...] | None = None) -> None:
        for path in map(self.real, paths):
            if (only_over is None or self.covering(path)[1] in only_over) and os.path.exists(self.view.at(path)):
                self.modes[path] = mode

    def put(self, path: Path, source: Path, mode: Mode) -> None:
        self.modes[path] = mode
        self.sources[path] = source

    def follow(self, terms: Confinement) -> None:
        """Translate its rules."""
        entries = terms.rules.entries
        for path, access in sorted(entries.items()):
            around = self.covering(path)[1]
            if path in terms.private:
                self.put(path, terms.private[path], "private")
            elif access == "none":
                self.set([path], "hide", only_over=("read", "write") if path not in terms.roots else None)
            elif around != access or path in self.view.places:
                self.set([path], access)

    def keep_links(self, paths: Iterable[Path]) -> None:
        """Make again the links that a fresh folder lacks. NixOS and `fnm` put programs on the PATH that way."""
        for path in sorted(paths):
            lost = ".." not in path.parts and self.covering(path)[1] == "fresh"
            if lost and self.view.real(path) != path and self.links.keys().isdisjoint((path, *path.parents)):
                self.links[path] = self.view.real(path)

    def pin_parents(self) -> None:
        """A mount point cannot be renamed, but the folder above it can, which would take the protection along.

        Not above a layer, which protects nothing: a file cannot be renamed across a mount point either. In a private
        folder always, or bubblewrap would follow a link that the child has put there.
        """
        for path in (*self.modes, *self.sockets):
            for parent in reversed(path.parents):
                top, mode = self.covering(parent)
                if mode == "private" and parent != top:
                    self.put(parent, self.sources[top] / parent.relative_to(top), "private")
        above = {parent for path in self.modes.keys() - {*self.view.private} for parent in path.parents}
        self.set(above, "write", only_over=("write",))

    def make_mount_points(self, private: PrivateFolders, terms: Confinement) -> None:
        """Bubblewrap makes those in a fresh or hidden folder itself."""
        for path in sorted({*self.modes, *self.sockets} - {Path("/")}):
            top, mode = self.covering(path.parent)
            source = self.sources.get(path) or self.view.at(path)
            if top in self.sources and terms.private_place(path):
                if source != self.sources[top] / path.relative_to(top):
                    make = Path.mkdir if source.is_dir() else Path.touch
                    make(private.make_way(path))
            elif path in terms.private and mode in ("read", "write"):
                self.view.at(path).mkdir(mode=0o700, parents=True, exist_ok=True)
        for link, target in self.links.items():
            if link not in self.modes and self.covering(link)[1] == "private":
                private.make_way(link).symlink_to(target)

    def arguments(self) -> list[str]:
        args: list[str] = []
        sealed: list[str] = []
        for path, mode in sorted(self.modes.items(), key=lambda item: len(item[0].parts)):
            name = str(path)
            here = self.view.at(path)
            option = "--ro-bind" if mode == "read" else "--bind"
            if path in self.sources:
                top, around = self.covering(path.parent)
                if top in self.sources or around in _OUT_OF_SIGHT or here.exists():
                    args += [option, str(self.sources[path]), name]
            elif self.view.real(path) != path or not here.exists():  # it was changed from outside since the plan
                continue
            elif mode in ("read", "hide") and is_placeholder(here):
                args += ["--ro-bind", str(self.blank), name]
            elif mode in ("read", "write"):
                args += [option, str(self.view.source(path)), name]
            elif here.is_dir():
                args += ["--tmpfs", name]
                if mode == "hide":
                    sealed += ["--remount-ro", name]
            else:
                args += ["--ro-bind", os.devnull, name]
            if name == "/":
                args += ["--dev", "/dev", "--proc", "/proc"]
        for link, target in self.links.items():
            if link not in self.modes and self.covering(link)[1] in ("hide", "fresh"):
                args += ["--symlink", str(target), str(link)]
        for path, forward in self.sockets.items():
            args += ["--ro-bind", str(forward), str(path)]
        return args + sealed


def plan(terms: Confinement, scratch: Path, settings: Mapping[Path, Path], anew: bool = False) -> Mounts:
    """`settings` are those of `PrivateFolders`. `anew`: an agent has been at work since the view was made."""
    view = terms.view
    fence = terms.fence
    mounts = Mounts(view, _ignored_folder(scratch))
    real = mounts.real
    mounts.set(map(Path, _FRESH), "fresh")
    for path in (*terms.programs, *terms.surroundings, *terms.toolchains, *fence.for_commands):
        if not terms.hides(path) or real(path) in terms.private:
            mounts.set(_installation(path, real(path)), "read", only_over=("fresh",))
    mounts.follow(terms)
    mounts.protected = protected_in(terms, anew)
    mounts.set(mounts.protected, "read", only_over=("write",))
    for number, path in enumerate(dict.fromkeys(map(real, terms.hosts.sockets))):
        if mounts.covering(path)[1] in _OUT_OF_SIGHT or terms.is_private(path) or view.at(path).exists():
            mounts.sockets[path] = scratch / f"socket-{number}"
    of_tools = [real(path) for path in terms.granted if path.parent == scratch.parent]  # the sidecar's MCP server
    listening = {path for path in map(real, _sockets()) if path.parent not in of_tools}
    mounts.set(listening - mounts.sockets.keys(), "hide", only_over=("read", "write"))
    mounts.set([scratch], "read")
    for number, (path, data) in enumerate(terms.all_stand_ins.items()):
        if not (terms.private_place(path) and terms.hides(path)) and view.at(path).is_file():
            mounts.put(path, scratch / f"stand-in-{number}", "read")
            mounts.sources[path].write_bytes(data)
    for path, source in settings.items():
        mounts.put(path, source, "read")
    mounts.pin_parents()
    mounts.links |= terms.links
    by_real_folder = [real(path.parent) / path.name for path in terms.surroundings]  # /var/run leads to /run
    mounts.keep_links([*terms.surroundings, *by_real_folder, *terms.hosts.sockets])
    users = (path for path in mounts.modes if not (path in terms.private or terms.private_place(path)))
    mounts.identities = {each: _identity(each) for path in users for each in (path, *path.parents)}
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


def protected_in(terms: Confinement, anew: bool = False) -> list[Path]:
    """The files and folders with protected names, wherever they could be written."""
    real = terms.view.real
    fence = terms.fence
    tops = [*terms.open_roots, *map(real, fence.writable), *filter(terms.is_private, map(real, fence.readable))]
    searches = tuple((top, terms.names_kept_in(top), terms.is_private(top)) for top in dict.fromkeys(tops))
    return _named_in(terms.view, searches, anew)


def protected_on_disk(terms: Confinement) -> list[Path]:
    """Those of them that are among the user's own files now."""
    tops = dict.fromkeys([*terms.open_roots, *map(terms.view.real, terms.fence.writable)])
    on_disk = (top for top in tops if not terms.is_private(top))
    return [path for top in on_disk for path in _named(View(), top, terms.names_kept_in(top), is_layer=False)]


def _named_in(view: View, tops: tuple[tuple[Path, tuple[str, ...], bool], ...], anew: bool) -> list[Path]:
    """Attempts that begin with the same files share one search, which is most of a plan for a large project."""
    found = (path for top, names, is_layer in tops for path in _named(view, top, names, is_layer))
    if anew or not view.pristine:
        return list(found)
    with _searching:
        if (key := (view.pristine, tops)) not in _latest_search:
            _latest_search.clear()
            _latest_search[key] = list(found)
        return _latest_search[key]


def _named(view: View, root: Path, names: tuple[str, ...], is_layer: bool) -> Iterator[Path]:
    """The protected names in a project: those of nested repositories and packages too."""
    wanted = {name.rstrip("/") for name in names}
    deepest, budget = _SEARCH_IN_LAYERS if is_layer else _SEARCH_ON_DISK
    level = [str(root)]
    for depth in range(1, deepest + 1):
        folders = level[:budget]
        level = []
        budget -= len(folders)
        for folder in folders:
            try:
                if depth == deepest:  # most of the files are here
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
