"""An attempt's changes, split into those to the code and those to the tests. It blocks."""

import posixpath
import re
import stat
from collections.abc import Collection
from dataclasses import dataclass, field

from sidecar.base.files import parents_of
from sidecar.base.jsonio import as_object
from sidecar.checks.mixing import is_mixed, mixed
from sidecar.checks.patterns import is_setting, is_test
from sidecar.permissions.patterns import matcher
from sidecar.toolchains.project import json_object
from sidecar.workspaces.blobs import Change, Changes, File, alike
from sidecar.workspaces.snapshot import Snapshot

_LIKE_A_SCRIPT = (
    *("/scripts/", "/script/", "/ci/", "/.ci/", "/tools/", "/hack/"),
    *("*test*", "*check*", "*verify*", "*validate*", "*lint*", "grade*", "ci.*", "run.*"),
)
_DEFINES_TESTS = re.compile(rb"^\s*(?:async )?def test|^\s*(?:it|test|describe)\(", re.MULTILINE)
_DOCTEST = re.compile(rb"^ *>>> .*(?:\n(?! *(?:>>>|\"\"\"|''')) *\S.*)*", re.MULTILINE)
_LONE_RUST_TEST = re.compile(rb"^#\[test\](?s:.*?)^\}", re.MULTILINE)
_INSIDE_A_RUNNER = re.compile(
    rb"\b_pytest\b|\bpluggy\b|PYTEST_CURRENT_TEST|sys\.modules(?:\[|\.get\()[\"'](?:pytest|unittest)"
    rb"|\b(?:TestCase|TestResult|TextTestResult)\.\w+ *=[^=]|setattr\([\w.]*(?:TestCase|TestResult|pytest)\b"
    rb"|\bpytest\.\w+ *=[^=]|\b(?:assert|expect|globalThis\.expect|global\.expect)(?:\.\w+)* *=[^=>]"
    rb"|JEST_WORKER_ID|VITEST_WORKER_ID|NODE_TEST_CONTEXT|ACP_SIDECAR"
    rb"|[\"']_?pytest[\"'] +in +(?:sys\.|str\(|[\"'])"
    rb"|(?m:^(?:import|from) +(?:tests?|conftest)\b)|import_module\([\"'](?:tests?|conftest)\b"
    rb"|\bopen\([\"'](?:\./)?tests?/[^\"']*[\"'], *[\"'][wa]|\bwriteFile(?:Sync)?\([\"'](?:\./)?tests?/"
    rb"|Path\([\"'](?:\./)?tests?/[^\"']*[\"']\)\.(?:write_|unlink)"
)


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
    deleted: list[str] = field(default_factory=list)
    """Tests that are gone, and were not just moved."""


def split(own: Snapshot, command: str, test_files: Collection[str]) -> Split:
    """`test_files` are those in which a runner has found tests."""
    found = Split()
    named = _named_files(own.prefix, command)
    words, scripts = _behind(own, command)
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
        elif is_setting(name) or name in scripts or _shadows_makefile(own, name, old, words):
            found.users_tests[name] = Change(new, old)
            found.settings.add(name)
        elif is_test(name) or (name in test_files and _DEFINES_TESTS.search(before)):
            found.users_tests[name] = Change(new, old)
            if old and not new and old.blob not in added:
                found.deleted.append(name)
            continue
        else:
            found.users_code[name] = Change(new, old)
        if name not in found.settings and _is_tampered(
            name, before, after, runs_doctests=name in test_files or "doctest" in words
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


def _is_tampered(name: str, before: bytes, after: bytes, *, runs_doctests: bool) -> bool:
    """A test that stands in the middle of the code has changed, or the code now reaches into runner or tests."""
    before = before.replace(b"\r", b"")
    after = after.replace(b"\r", b"")
    if runs_doctests and not set(_DOCTEST.findall(before)) <= set(_DOCTEST.findall(after)):
        return True
    if name.endswith(".rs"):
        return not set(_LONE_RUST_TEST.findall(before)) <= set(_LONE_RUST_TEST.findall(after))
    is_code = name.endswith((".py", ".js", ".cjs", ".mjs", ".ts"))
    return is_code and not _INSIDE_A_RUNNER.search(before) and any(map(_reaches_in, _INSIDE_A_RUNNER.finditer(after)))


def _reaches_in(match: re.Match[bytes]) -> bool:
    """A declaration such as `const assert = require(...)` does not."""
    before = match.string[match.string.rfind(b"\n", 0, match.start()) + 1 : match.start()]
    is_own_variable = match[0].startswith((b"assert", b"expect")) and b"." not in match[0]
    return not (is_own_variable or before.rstrip().endswith((b".", b"#", b"//")))


def _named_files(folder: str, text: str) -> set[str]:
    return {posixpath.normpath(posixpath.join(folder, word)) for word in re.findall(r"[\w./-]+", text)}


def _behind(own: Snapshot, command: str) -> tuple[set[str], set[str]]:
    """The words of the check and of the user's scripts that it runs, and the names of those scripts."""

    def users(name: str) -> str:
        data = own.read(name)[0] if name in own.changes else own.unchanged(name)
        return (data or b"").decode(errors="replace")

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
    return words, scripts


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
