"""Protecting settings that do not exist yet: a mount needs something to cover, or the agent could create them."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from sidecar.base import log
from sidecar.sandbox.backend import Confinement

_MARK = 1
"""The modification time of a folder that is only a placeholder. It tells any sidecar that it may be removed."""


class Placeholders:
    """Empty folders for a mount to cover, and a watch on the missing files and the links, which none can cover."""

    def __init__(self, terms: Confinement, tell: Callable[[str], None]) -> None:
        self._terms = terms
        self._at = terms.view.at
        self._tell = tell
        self._paused = False
        self._in_layers = ExitStack()
        self._on_disk = ExitStack()
        self._users_folders: list[Path] = []
        self._links: dict[Path, str | None] = {}
        self.taken_away: list[Path] = []
        """From the user's project, for the latest pause. The kernel has dropped their mounts."""

    def make(self) -> None:
        terms = self._terms
        at = self._at
        make_state(terms)
        links = filter(Path.is_symlink, terms.own_settings)  # dotfile managers make them
        watched = [] if terms.private else [*links, *terms.never_made]
        for root in terms.open_roots:
            for name in terms.names_kept_in(root):
                if not name.endswith("/") or (at(root) / name).is_symlink():
                    watched.append(root / name)
                elif terms.is_private(root):
                    self._in_layers.enter_context(empty_folder(at(root) / name))
                else:
                    self._on_disk.enter_context(empty_folder(at(root) / name))
                    self._users_folders.append(root / name)
            watched.append(root / "HEAD")  # with it, git can take the folder for a repository and obey its `config`
        for root in (*terms.open_roots, *terms.fence.writable):  # for one that holds the home folder
            watched += [path for path in (*terms.fence.read_only, *terms.fence.hidden) if path.is_relative_to(root)]
        uncovered = (path for path in watched if at(path).is_symlink() or not os.path.exists(at(path)))
        self._links = {path: link_target(at(path)) for path in uncovered}

    def watch(self, missing: Iterable[Path]) -> None:
        self._links |= dict.fromkeys(missing)

    def sweep(self) -> None:
        if not self._paused:
            for path, link in self._links.items():
                if words := _put_back(self._at(path), link):
                    log.warning("a protected file appeared", path=str(path))  # at the very end no outcome is left
                    self._tell(f"{path} is protected, but appeared while the agent ran. {words}")

    def pause(self) -> None:
        self.sweep()
        self._paused = True
        self.taken_away = [path for path in self._users_folders if is_placeholder(self._at(path))]
        self._on_disk.close()

    def resume(self) -> bool:
        """Whether the user has left them all as they were. If so, the empty folders are back."""
        found = ((self._at(path), link) for path, link in self._links.items())
        if any(link_target(path) != link or (not link and os.path.lexists(path)) for path, link in found):
            return False
        for path in self.taken_away:
            self._on_disk.enter_context(empty_folder(self._at(path)))
        self._paused = False
        return all(map(is_placeholder, map(self._at, self.taken_away)))

    def close(self) -> None:
        with self._in_layers, self._on_disk:
            self.sweep()


def make_state(terms: Confinement) -> None:
    """What the engine could not make from inside."""
    for folder in terms.shared:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if terms.private:
        return
    for path, is_folder in terms.own_settings.items():
        if (is_folder or any(map(path.is_relative_to, terms.shared))) and path not in terms.never_made:
            text = "{}\n" if path.suffix == ".json" else ""
            _neutral(path, None if is_folder else text)
    for path, text in terms.needed_files.items():
        _neutral(path, text)


def _neutral(path: Path, text: str | None) -> None:
    """In the engine's own folder, an empty setting does no harm and is left there. No text makes a folder."""
    with suppress(OSError):
        if text is None:
            path.mkdir(mode=0o700, parents=True)
        else:
            with path.open("x") as file:
                file.write(text)


@contextmanager
def empty_folder(path: Path) -> Iterator[None]:
    """Git does not show an empty folder. Each sandbox that covers it holds a lock, and the last one removes it."""
    assert sys.platform != "win32"
    import fcntl

    while True:
        with suppress(OSError):
            path.mkdir()
            os.utime(path, (_MARK, _MARK))
        try:
            folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        except OSError:  # a file, as `.git` is in a worktree; or a project that we cannot write either
            yield
            return
        with suppress(OSError):
            fcntl.flock(folder, fcntl.LOCK_SH)
        if os.fstat(folder).st_nlink:
            break
        os.close(folder)  # another sandbox has just removed it
    try:
        yield
    finally:
        with suppress(OSError):
            if os.fstat(folder).st_mtime == _MARK:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                path.rmdir()
        os.close(folder)


def is_placeholder(path: Path) -> bool:
    try:
        return path.stat().st_mtime == _MARK and not os.listdir(path)
    except OSError:
        return False


def remove_abandoned(roots: Iterable[Path]) -> None:
    """The empty folders of a sidecar that was killed, as an editor may do when it leaves a thread."""
    if sys.platform != "win32":
        for root in roots:
            with suppress(OSError):
                for path in root.glob(".*"):
                    if not path.is_symlink() and path.is_dir() and path.stat().st_mtime == _MARK:
                        with empty_folder(path):
                            pass


def link_target(path: Path) -> str | None:
    try:
        return os.readlink(path)
    except OSError:
        return None


def move_aside(path: Path) -> str:
    """Returns the words that say what became of it."""
    aside = path.with_name(f"{path.name}.refused-{os.urandom(2).hex()}")
    try:
        path.rename(aside)
    except OSError as error:
        return f"It could not be moved ({error.strerror}); remove it before you start an agent there."
    return f"It was renamed to {aside.name}."


def _put_back(path: Path, link: str | None) -> str | None:
    """An empty file would litter `git status`, and a link cannot be covered. So what appears here is moved away."""
    words = None
    if os.path.lexists(path) and not (link and link_target(path) == link):
        words = move_aside(path)
    if link and not os.path.lexists(path):
        with suppress(OSError):
            path.symlink_to(link)
    return words
