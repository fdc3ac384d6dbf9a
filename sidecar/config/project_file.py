"""`.acp-sidecar.json`: how a project is tested. It comes with the project, so it counts only once it is accepted."""

import hashlib
import json
import os
import shlex
from dataclasses import dataclass
from pathlib import Path

from pydantic import Field, NonNegativeInt, PositiveFloat

from sidecar.base import folders
from sidecar.base.errors import ConfigError
from sidecar.base.files import read_file
from sidecar.base.jsonio import Json
from sidecar.base.settings import Settings
from sidecar.config.reading import decode_text, parse_object, validated
from sidecar.permissions.policy import Access

FILE_NAME = ".acp-sidecar.json"
_ACCEPTED = "accepted"
"""In the state folder, which no child can write. It has an empty file for each project and content."""
_LARGEST = 64 << 10


class ProjectSettings(Settings):
    """The keys of `children` that a project can set. Its commands run from its top."""

    check: str | None = None
    check_retries: NonNegativeInt | None = None
    check_timeout_s: PositiveFloat | None = None
    no_worse: bool | None = None
    worktree_setup: str | None = None
    access: Access = Field(default_factory=Access)

    def as_json(self) -> Json:
        return self.model_dump(mode="json", exclude_defaults=True)


class _Content(Settings):
    children: ProjectSettings = Field(default_factory=ProjectSettings)


@dataclass(frozen=True)
class ProjectFile:
    top: Path
    settings: ProjectSettings

    @classmethod
    def in_folder(cls, top: Path) -> "ProjectFile | None":
        """Raises ConfigError."""
        path = top / FILE_NAME
        if not os.path.lexists(path):
            return None
        try:
            data = read_file(top, FILE_NAME, _LARGEST)
        except OSError as error:
            raise ConfigError(
                f"cannot read {path} ({error.strerror}); it must be a plain file of up to 64 KiB"
            ) from None
        return cls(top, validated(_Content, parse_object(decode_text(data, path), path), path).children)

    @property
    def path(self) -> Path:
        return self.top / FILE_NAME

    @property
    def _mark(self) -> Path:
        """Comments, spacing and line ends are no part of the content."""
        content = json.dumps([str(self.top), self.settings.as_json()], sort_keys=True)
        return folders.state_folder() / _ACCEPTED / hashlib.sha256(content.encode()).hexdigest()

    @property
    def is_accepted(self) -> bool:
        return os.path.exists(self._mark)

    def accept(self) -> None:
        folders.state_folder().mkdir(mode=0o700, parents=True, exist_ok=True)
        self._mark.parent.mkdir(exist_ok=True)
        self._mark.touch()

    def text(self) -> str:
        return json.dumps({"children": self.settings.as_json()}, indent=2, ensure_ascii=False) + "\n"

    def layer_in(self, folder: Path) -> Json:
        """As a layer of the config, for children that work in `folder`."""
        settings = self.settings.as_json()
        if folder != self.top:
            way_up = shlex.quote(os.path.relpath(self.top, folder))
            for key in ("check", "worktree_setup"):
                if settings.get(key):
                    settings[key] = f"cd {way_up} && {settings[key]}"
        return {"children": settings}


def repository_top(folder: Path) -> Path | None:
    return next((each for each in (folder, *folder.parents) if os.path.lexists(each / ".git")), None)


def accepted_file(folder: Path) -> tuple[ProjectFile | None, tuple[str, ...]]:
    """The file that counts in `folder`, or a note on why the one that is there does not."""
    top = repository_top(folder)
    try:
        file = ProjectFile.in_folder(top) if top else None
    except ConfigError as error:
        return None, (f"{FILE_NAME} was ignored: {error}.",)
    if file is None or file.is_accepted:
        return file, ()
    return None, (f"{file.path} was ignored, since you have not accepted its content. Run `acp-sidecar init`.",)
