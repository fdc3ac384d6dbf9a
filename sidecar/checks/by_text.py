"""The changed tests of a child that works on the user's own files, where the user's versions cannot be run.

Adding a test does not count; changing one, or how tests run, does. No I/O.
"""

import re
from collections.abc import Iterable, Iterator

from sidecar.checks.outline import Block, outline
from sidecar.checks.patterns import MANIFEST_PARTS, is_build_file, is_setting, is_test, settings_in
from sidecar.workspaces.snapshot import Snapshot

_OF_TESTS = re.compile(r"test|surefire|failsafe|^check\s*:", re.IGNORECASE)
_NEW_TARGET = re.compile(
    r"(add_test|add_executable|target_\w+|g?test_discover_tests|test\w*Implementation|test\s*)\b\(?|<dependency>"
)
_INLINE = re.compile(r"^#\[(?:\w+::)*(?:test|rstest)\b|^#\[cfg\(test\)\]|import\.meta\.vitest|^test \"", re.MULTILINE)
_DOCTEST = re.compile(rb"^ *>>> .*(?:\n(?! *(?:>>>|\"\"\"|''')) *\S.*)*", re.MULTILINE)
_IMPORT = re.compile(r"(?:import|from|use|using|#include)\b|(?:const|let|var) .*require\(")
_ADDITION = re.compile(
    r"(?:(?:pub|public|private|protected|static|async|export|final)\s+)*"
    r"(?:(?:def|class|fn|func|function|fun|mod|const|let|void|int|struct|type)\s+(?P<name>\w+)"
    r"|(?P<constant>[A-Z][A-Z_\d]+) ?="
    r"|(?:it|test|describe|context|t\.Run|TEST\w*|RUN_TEST|START_TEST|SECTION)\b"
    r"|(?:self\.)?(?:assert|expect|ASSERT|EXPECT|CHECK|REQUIRE))"
)
_ROW = re.compile(r"[(\[{\"].*,$", re.DOTALL)  # of a table of cases
_FOR_ALL = re.compile(
    r"\.only\b|\b(?:TestMain|load_tests|pytest_\w+\(|pytestmark|autouse|sys\.modules|builtins\.)"
    r"|func init\(|[.:]_?[eE]xit\("
)
_HOOK = re.compile(r"set_?up\w*|tear_?down\w*|assert\w*|expect|fail|run|it|test|describe", re.IGNORECASE)


def changed_tests_in(snapshot: Snapshot, command: str) -> list[str]:
    names = zip(snapshot.shown(snapshot.changes), snapshot.changes, strict=True)
    return changed_tests(((shown, *snapshot.read(name)) for shown, name in names), command)


def changed_tests(changes: Iterable[tuple[str, bytes | None, bytes | None]], command: str) -> list[str]:
    """Takes each file's name, and its contents before and after. A script that `command` runs is a setting too."""
    changes = list(changes)
    words = {word.removeprefix("./") for word in re.findall(r"[\w./-]+", command)}
    moved = {new for name, old, new in changes if old is None and is_test(name)}
    found = []
    for name, old, new in changes:
        if _is_weakened(name, old, new, words, moved):
            found.append(name)
    return sorted(found)


def _is_weakened(name: str, old: bytes | None, new: bytes | None, words: set[str], moved: set[bytes | None]) -> bool:
    leaf = name.rpartition("/")[2]
    if is_setting(name) or (name in words and (leaf.endswith(".sh") or "." not in leaf)):
        return True
    if leaf in MANIFEST_PARTS:
        return settings_in(leaf, old) != settings_in(leaf, new)
    if is_build_file(name):
        before, after = (set(_about_tests(outline(each or b""))) for each in (old, new))
        return bool(before - after) or not all(map(_NEW_TARGET.match, after - before))
    if not is_test(name):
        return _changes_inline_tests(old or b"", new or b"")
    if old is None:
        binds_others = re.search(rb"TestMain|sys\.modules|builtins\.|\._exit\(", new or b"")
        return leaf.endswith((".py", ".go")) and bool(binds_others)
    if new is None:
        return old not in moved
    if new.count(b"/*\n") > old.count(b"/*\n"):
        return True  # it may be commented out
    return old != new and not _only_adds(outline(old), outline(new))


def _about_tests(blocks: list[Block]) -> Iterator[str]:
    """The smallest blocks that speak of tests; in an INI file, each line of a section that does."""
    section = ""
    for block in blocks:
        if block.head.startswith("["):
            section = block.head
        if _OF_TESTS.search(section + block.head) or any(
            each.line.startswith("<artifactId>maven-sure") for each in block.inner
        ):
            yield block.text
        else:
            yield from _about_tests(block.inner)


def _changes_inline_tests(old: bytes, new: bytes) -> bool:
    def tests(blocks: list[Block]) -> list[Block]:
        return [each for block in blocks for each in ([block] if _INLINE.search(block.head) else tests(block.inner))]

    if not set(_DOCTEST.findall(old.replace(b"\r", b""))) <= set(_DOCTEST.findall(new.replace(b"\r", b""))):
        return True
    if b"test" not in old or not (before := tests(outline(old))):
        return False
    return not _only_adds(before, tests(outline(new))) or new.count(b"/*") > old.count(b"/*")


def _only_adds(old: list[Block], new: list[Block]) -> bool:
    left = list(new)
    for block in old:
        same = (each for each in left if each.text == block.text)
        grown = (each for each in left if _has_grown(block, each))
        if (match := next(same, None) or next(grown, None)) is None:
            return False
        left.remove(match)
    taken = {_name_of(block) for block in old} | {
        word for each in old if _IMPORT.match(each.line) for word in _words(each)
    }
    return all(_is_harmless(block, taken) for block in left)


def _has_grown(old: Block, new: Block) -> bool:
    if _IMPORT.match(old.line):
        return bool(_IMPORT.match(new.line)) and _words(old) <= _words(new)
    return old.head == new.head and _only_adds(old.inner, new.inner)


def _is_harmless(block: Block, taken: set[str | None]) -> bool:
    """A definition is not, if it takes the place of another or binds the tests around it."""
    if _IMPORT.match(block.line):
        return taken.isdisjoint(
            re.findall(r"\w+", block.line.rpartition("import ")[2]) if block.line[:4] == "from" else ()
        )
    name = _name_of(block)
    if _FOR_ALL.search(block.text) or (name and (name in taken or _HOOK.fullmatch(name))):
        return False
    return bool(_ADDITION.match(block.line) or _ROW.match(block.head))


def _name_of(block: Block) -> str | None:
    found = _ADDITION.match(block.line)
    return found and (found["name"] or found["constant"])


def _words(block: Block) -> set[str]:
    return set(re.findall(r"\w+", block.text))
