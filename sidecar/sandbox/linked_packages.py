"""The packages outside a project that its environments only point at: `pip install -e`, `npm link`. It blocks.

Of another checkout only the code is shown.
"""

import json
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote, urlsplit

from sidecar.base.files import read_file
from sidecar.base.jsonio import as_text, dig

POINTERS = ("*.pth", "__editable__*.py", "_*_editable*.py", "*.egg-link")
"""The files in `site-packages` that say where an editable install is."""
_MANIFESTS = ("pyproject.toml", "setup.py", "setup.cfg")
_LARGEST = 1 << 20


def editable_installs(environment: Path, project: Path) -> Iterator[Path]:
    for site in environment.glob("lib/*/site-packages"):
        checkouts = [folder for folder in _checkouts_in(site) if _is_another(folder, project, _MANIFESTS)]
        files = []
        if checkouts:
            files = [file for pattern in POINTERS for file in site.glob(pattern)]
        pointers = "\n".join(map(_text_of, files))
        for checkout in checkouts:
            for rest in set(re.findall(rf"""(?m){re.escape(str(checkout))}((?:/[^'"\n]*)?)(?:['"]|$)""", pointers)):
                yield from _code_at(checkout, rest.strip("/"))


def _checkouts_in(site: Path) -> Iterator[Path]:
    for file in site.glob("*.dist-info/direct_url.json"):
        with suppress(ValueError, RecursionError):
            origin = json.loads(_text_of(file))
            if dig(origin, "dir_info.editable") is True:
                yield Path(unquote(urlsplit(as_text(dig(origin, "url"))).path))
    for file in site.glob("*.egg-link"):
        folder, _, way_up = _text_of(file).strip().partition("\n")
        yield Path(os.path.normpath(os.path.join(folder, way_up)))


def _code_at(checkout: Path, name: str) -> list[Path]:
    if name:
        found = [checkout / name, checkout / f"{name}.py"]
    else:
        found = [*checkout.glob("*.py"), *checkout.glob("*.egg-info")]
        found += [folder for folder in checkout.glob("[!.]*/") if any(folder.glob("*.py"))]
    return [path for path in found if path.exists() and checkout.resolve() in path.resolve().parents]


def linked_modules(folder: Path, project: Path) -> Iterator[Path]:
    """What the `node_modules` in `folder` leads to."""
    modules = folder / "node_modules"
    if modules.is_symlink() and Path(os.path.realpath(modules)).name == "node_modules":
        yield modules
    for link in (*modules.glob("[!.]*"), *modules.glob("@*/*")):
        if link.is_symlink() and _is_another(link, project, ("package.json",)):
            yield from (entry for entry in link.glob("[!.]*") if not entry.is_symlink())


def _is_another(folder: Path, project: Path, manifests: tuple[str, ...]) -> bool:
    """Whether it is a package that neither lies in the project nor holds that or the home folder."""
    if not folder.is_absolute() or not any(os.path.isfile(folder / name) for name in manifests):
        return False
    real = folder.resolve()
    return not (real.is_relative_to(project) or Path.home().resolve().is_relative_to(real) or real in project.parents)


def _text_of(file: Path) -> str:
    with suppress(OSError):
        return os.fsdecode(read_file(file.parent, file.name, _LARGEST))
    return ""
