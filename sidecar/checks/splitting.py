"""An attempt's changes, split into those to the code and those to the tests. It blocks."""

import posixpath
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from sidecar.base.files import parents_of
from sidecar.base.jsonio import as_object
from sidecar.checks.mixing import is_mixed, mixed, without_tests
from sidecar.checks.patterns import is_helper, is_setting, is_test
from sidecar.checks.support import Support, users_text
from sidecar.checks.tampering import changes_a_test, gains_focus, reaches_in
from sidecar.permissions.patterns import matcher
from sidecar.toolchains.project import json_object
from sidecar.workspaces.blobs import Change, Changes, File, alike
from sidecar.workspaces.snapshot import Snapshot

_LIKE_A_SCRIPT = (
    *("/scripts/", "/script/", "/ci/", "/.ci/", "/tools/", "/hack/"),
    *("*test*", "*check*", "*verify*", "*validate*", "*lint*", "grade*", "ci.*", "run.*"),
)
_MAY_CONFIGURE_TESTS = ("pyproject.toml", "setup.cfg", "vite.config.*")
_DEFINES_TESTS = re.compile(rb"^\s*(?:async )?def test|^\s*(?:it|test|describe)\(", re.MULTILINE)


@dataclass
class Split:
    """Names are from the project's top."""

    users_tests: Changes = field(default_factory=dict)
    """What puts the user's tests, fixtures, settings and scripts back, and takes the new ones away."""
    users_code: Changes = field(default_factory=dict)
    """What puts the user's code back, and leaves the attempt's tests."""
    settings: set[str] = field(default_factory=set)
    """Those of `users_tests` that decide how tests run."""
    tampered: list[str] = field(default_factory=list)
    """Code files whose effect on the tests no run can show."""
    silenced: list[str] = field(default_factory=list)
    """Files of tests that are gone and not just moved, or that now keep other tests from running."""


def split(own: Snapshot, command: str, test_files: Collection[str], loaded_tests: Collection[str]) -> Split:
    """`test_files` are those in which a runner has found tests, and `loaded_tests` those that ran on the old code."""
    found = Split()
    named = _named_files(own.prefix, command)
    words, scripts, texts = _behind(own, command)
    support = Support(own, texts, loaded_tests)
    sources = {_stem(name) for name, change in own.changes.items() if not (all(change) or is_test(name))}
    added = {new.blob for old, new in own.changes.values() if new and not old}
    for name, (old, new) in own.changes.items():
        before, after = (text or b"" for text in own.read(name))
        is_regular = bool(old and new and stat.S_ISREG(old.mode) and stat.S_ISREG(new.mode))
        if name in named and not old and is_test(name):  # the check asks for it
            continue
        if old and new and is_regular and not is_setting(name) and is_mixed(name, before, after):
            with_users_tests = _version(own, new, mixed(name, after, before, words, sources), after)
            with_users_code = _version(own, old, mixed(name, before, after, words, sources), before)
            _note(found.users_tests, name, new, with_users_tests)
            _note(found.users_code, name, new, with_users_code)
            if name in found.users_tests and not name.endswith((".rs", ".ts", ".js")):
                found.settings.add(name)
        elif new and not old and matcher(_MAY_CONFIGURE_TESTS)(name) and not is_test(name):
            _note(found.users_tests, name, new, _version(own, new, mixed(name, after, b"", words, ()), after))
            found.users_code[name] = Change(new, old)
            found.settings.update(found.users_tests.keys() & {name})
        elif is_setting(name) or name in scripts or _shadows_makefile(own, name, old, words):
            found.users_tests[name] = Change(new, old)
            found.settings.add(name)
        elif is_test(name) or (name in test_files and _DEFINES_TESTS.search(before if old else after)):
            found.users_tests[name] = Change(new, old)
            if (old and not new and old.blob not in added) or gains_focus(before, after):
                found.silenced.append(name)
            continue
        elif is_helper(name) or support.is_helper(name, before):
            found.users_tests[name] = Change(new, old)
            continue
        elif support.is_setting(name) or (not old and reaches_in(name, before, without_tests(after))):
            found.users_tests[name] = Change(new, old)
            found.settings.add(name)
        else:
            found.users_code[name] = Change(new, old)
        runs_doctests = name in test_files or "doctest" in words
        if name not in found.settings and (
            changes_a_test(name, before, after, runs_doctests=runs_doctests)
            or reaches_in(name, without_tests(before), without_tests(after))
        ):
            found.tampered.append(name)
    return found


def _stem(name: str) -> str:
    return posixpath.basename(name).partition(".")[0]


def _version(own: Snapshot, like: File, text: bytes, its_text: bytes) -> File:
    assert own.store
    return like if text == its_text else File(like.mode, own.store.add(text))


def _note(changes: Changes, name: str, present: File, wanted: File) -> None:
    if not alike(present, wanted):
        changes[name] = Change(present, wanted)


def _shadows_makefile(own: Snapshot, name: str, old: File | None, words: Collection[str]) -> bool:
    folder, leaf = posixpath.split(name)
    is_read_first = leaf in ("GNUmakefile", "makefile") and own.is_source(posixpath.join(folder, "Makefile"))
    return is_read_first and not old and "make" in words


def _named_files(folder: str, text: str) -> set[str]:
    return {posixpath.normpath(posixpath.join(folder, word)) for word in re.findall(r"[\w./-]+", text)}


def _behind(own: Snapshot, command: str) -> tuple[set[str], set[str], list[str]]:
    """The words of the check and of the user's scripts that it runs, the names of those scripts, and all the texts."""
    users = partial(users_text, own)
    folder = next(
        (each for each in (own.prefix, *parents_of(own.prefix)) if users(posixpath.join(each, "package.json"))), ""
    )
    package = as_object(json_object(users(posixpath.join(folder, "package.json")).encode()).get("scripts"))
    makefile = users(posixpath.join(own.prefix, "Makefile"))
    rules = {rule[1]: rule[0] for rule in re.finditer(r"(?m)^([\w-]+) *:(?!=).*(?:\n\t.*)*", makefile)}
    words: set[str] = set()
    scripts: set[str] = set()
    texts = [command]
    for text in texts:
        new = set(re.findall(r"[\w:-]+", text)) - words
        words |= new
        if not words.isdisjoint(("npm", "pnpm", "yarn", "bun")):
            texts += [str(package.pop(name)) for name in [*package] if re.sub("^(pre|post)", "", name) in words]
        if "make" in words:
            texts += [rules.pop(name) for name in [*rules] if name in words]
        for name in _named_files(own.prefix, text) - scripts:
            if _is_script(name, text, is_command=text is command) and (script := users(name)):
                scripts.add(name)
                texts.append(script if name.endswith((".sh", ".bash")) or script.startswith("#!/bin/") else "")
    return words, scripts, texts


def _is_script(name: str, text: str, *, is_command: bool) -> bool:
    """A check may also run the very program that it tests, so a name must suggest a script."""
    leaf = posixpath.basename(name)
    is_shell = leaf.endswith((".sh", ".bash")) or "." not in leaf
    is_run = re.search(
        rf"(?:\b(?:sh|bash|python[\d.]*|node|ruby|perl|source) +(?:-\w+ +)*\S*|\./\S*){re.escape(leaf)}\b", text
    )
    if name.startswith(("..", "/")) or not (is_run or (is_shell and "/" in name)):
        return False
    return (is_shell and is_command) or matcher(_LIKE_A_SCRIPT)(name)
