"""What a sandbox must show of hidden folders, so that the programs on the PATH still run. All of this blocks."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from sidecar.sandbox.homes import home_of

_BESIDE_BIN = ("lib", "libexec", "pyvenv.cfg", "conda-meta", "pkg/tool")
_STANDARD_PARTS = ("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "etc", "opt", "Cellar", "Library")
_SHARED = ("", ".local", ".local/share", ".config", ".cache")
"""In the home folder. They are never one program's installation."""
_SCRIPTS = (".sh", ".bash", ".py", ".js", ".mjs", ".cjs", ".ts", ".rb", ".pl", ".jar")
_LISTS = (
    *("PYTHONPATH", "NODE_PATH", "LD_LIBRARY_PATH", "LIBRARY_PATH", "CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH"),
    *("PKG_CONFIG_PATH", "CMAKE_PREFIX_PATH", "CLASSPATH", "GEM_PATH", "PERL5LIB", "R_LIBS", "R_LIBS_USER"),
    *(
        "JAVA_HOME",
        "GOROOT",
        "ANDROID_HOME",
        "ANDROID_SDK_ROOT",
        "DOTNET_ROOT",
        "CUDA_HOME",
        "VCPKG_ROOT",
        "VOLTA_HOME",
    ),
    *("FLUTTER_ROOT", "ASDF_DIR", "ASDF_DATA_DIR", "SSL_CERT_FILE", "SSL_CERT_DIR", "NODE_EXTRA_CA_CERTS"),
    *("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "PIP_CERT"),
)
"""Variables that name libraries, toolchains and certificates."""
_PROGRAM_VARIABLES = ("SHELL", "CC", "CXX", "RUSTC", "RUSTC_WRAPPER", "UV_PYTHON", "CONDA_EXE", "MAMBA_EXE")
_ENVIRONMENTS = ("VIRTUAL_ENV", "CONDA_PREFIX")


def toolchains(variables: Mapping[str, str], hidden: tuple[Path, ...], projects: Iterable[Path]) -> list[Path]:
    """As they are spelled, so that the links on the way can be made again. A child may have written in `projects`."""
    home = home_of(variables).resolve()
    projects = tuple(projects)

    def named(names: Iterable[str]) -> list[Path]:
        parts = (part for name in names for part in variables.get(name, "").split(os.pathsep))
        paths = (Path(os.path.normpath(part)) for part in parts if os.path.isabs(part) and os.path.exists(part))
        return [path for path in paths if not is_shared(path, home) and not any(map(path.is_relative_to, projects))]

    found = named(_LISTS)
    for folder in (*named(["PATH"]), *(environment / "bin" for environment in named(_ENVIRONMENTS))):
        with suppress(OSError):
            found += _for_folder(folder, folder.stat().st_mtime_ns, hidden, home)
    return found + for_programs(named(_PROGRAM_VARIABLES), home)


@lru_cache(256)
def _for_folder(folder: Path, changed_ns: int, hidden: tuple[Path, ...], home: Path) -> list[Path]:
    """`changed_ns` only keeps the cache fresh."""
    real = folder.resolve()
    starts = tuple(f"{path}/" for path in hidden)
    if f"{real}/".startswith(starts):
        programs = [Path(entry.path) for entry in os.scandir(folder)]
        return [folder, *_installation(real, home), *for_programs(programs, home)]
    links = [entry.path for entry in os.scandir(real) if entry.is_symlink()]
    leading_in = [link for link in links if os.path.normpath(real / os.readlink(link)).startswith(starts)]
    return [folder, *for_programs(map(Path, leading_in), home)]


def for_programs(programs: Iterable[Path], home: Path) -> list[Path]:
    """Each program with its installation, and so its interpreter."""
    found: list[Path] = []
    seen: set[Path] = set()
    left = list(programs)
    while left:
        program = left.pop()
        if program in seen or not os.path.isfile(program):
            continue
        seen.add(program)
        real = program.resolve()
        found.append(program)
        for folder in {program.parent.resolve(), real.parent} - seen:
            seen.add(folder)
            found += _installation(folder, home)
            if (folder.parent / "pyvenv.cfg").exists():
                left.append(folder / "python")
        left += _interpreter(real)
    return found


def _interpreter(program: Path) -> list[Path]:
    """pip writes a long one into a line for `sh`."""
    with suppress(OSError), open(program, "rb") as file:
        if found := re.match(rb"#! *(?:/bin/sh\n'{3}exec' [\"']?)?(/[^\s\"']+)", file.read(600)):
            return [Path(os.fsdecode(found[1]))]
    return []


def is_shared(path: Path, home: Path) -> bool:
    real = path.resolve()
    return home.is_relative_to(real) or any(real == home / name for name in _SHARED)


def _installation(folder: Path, home: Path) -> list[Path]:
    """That which holds the programs in `folder`, which has no links in it. Of a checkout, only the standard parts."""
    if "node_modules" in folder.parts:
        return [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
    top = folder.parent
    if is_shared(top, home):
        return []
    if folder.name == "shims":
        return [top]
    if folder.name not in ("bin", "condabin") or not any(os.path.exists(top / mark) for mark in _BESIDE_BIN):
        return []
    if any(os.path.lexists(top / mark) for mark in (".git", ".env")):
        return [top / part for part in _STANDARD_PARTS if os.path.exists(top / part)]
    return [top]


def for_environment(environment: Path) -> list[Path]:
    """The Python behind a project's virtual environment. A child may have set that link, so it must lead to one."""
    link = environment / "bin/python"
    real = Path(os.path.realpath(link))
    home = Path.home().resolve()
    top = real.parent.parent
    if real.parent.name != "bin" or is_shared(top, home) or not any(top.glob("lib/py*/os.py")):
        return []
    return [link, top]


def named_programs(command: str, projects: Iterable[Path]) -> Iterator[Path]:
    """The programs and scripts that a shell command names by a full path, outside the project."""
    projects = tuple(projects)
    lexer = shlex.shlex(command, posix=True, punctuation_chars=True)
    lexer.whitespace_split = True
    with suppress(ValueError):
        for word in lexer:
            path = Path(os.path.normpath(os.path.expanduser(os.path.expandvars(word))))
            is_program = os.path.isfile(path) and (os.access(path, os.X_OK) or path.suffix in _SCRIPTS)
            if path.is_absolute() and is_program and not any(map(path.is_relative_to, projects)):
                yield path
